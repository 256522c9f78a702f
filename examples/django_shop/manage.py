"""A Django project whose agent uses the ORM in its instructions, a check, an approval rule and its tools.

The owner of the database makes the tables, and the site runs as a role that cannot change them:

    pip install django ".[postgres]"
    export PGHOST=localhost PGDATABASE=shop DJANGO_SECRET_KEY=...
    PGUSER=owner python manage.py migrate
    PGUSER=owner agent-core db upgrade --db postgresql:// --grant site
    PGUSER=site python manage.py runserver

The role also needs its usual rights on Django's own tables. Put your sign-in page before POST /chat/.
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line(sys.argv)
