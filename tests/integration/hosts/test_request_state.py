"""What Django and Flask keep for a request, as a tool in another thread finds it."""

import threading
from types import SimpleNamespace

import asgiref.sync
import flask
import flask_sqlalchemy
import sqlalchemy as sa
from asgiref.local import Local
from django.conf import settings
from django.core.cache import caches
from django.utils.functional import SimpleLazyObject

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, calls


def results_of(*tools, deps=None):
    model = ScriptedModel([ToolCall("", each.__name__) for each in tools], "Done")
    return [call.result for call in calls(Agent(model, tools=tools).run("Go", deps=deps).context)]


def test_djangos_locals_reach_sync_code_and_stay_the_callers():
    request = Local()

    def tenant(run=None):
        return getattr(request, "tenant", "none")

    async def view():
        model = ScriptedModel("Hi")
        await Agent(model, instructions=tenant).arun("Go")
        return model.requests[0].instructions, tenant()

    request.tenant = "acme"
    assert results_of(tenant) == ["acme"]
    assert asgiref.sync.async_to_sync(view)() == ("acme", "acme")


def test_a_tool_has_a_cache_client_of_its_own():
    if not settings.configured:
        settings.configure()

    def client():
        return id(caches["default"])

    own = caches["default"]
    assert results_of(client) != [id(own)]


def test_a_tool_may_return_djangos_lazy_user():
    def me(context: ToolContext):
        return {"user": context.deps}

    assert results_of(me, deps=SimpleLazyObject(lambda: SimpleNamespace(name="ann"))) == [{"user": {"name": "ann"}}]
    assert results_of(me, deps=SimpleLazyObject({"name": "ann"}.values)) == [{"user": ["ann"]}]


def test_one_call_does_not_undo_anothers_write_in_flasks_session(tmp_path):
    app = flask.Flask("shop")
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path / 'shop.db'}"
    db, added, undone = flask_sqlalchemy.SQLAlchemy(app), threading.Event(), threading.Event()

    def save():
        db.session.execute(sa.text("INSERT INTO notes VALUES ('kept')"))
        added.set()
        undone.wait(0.5)
        db.session.commit()

    def give_up():
        added.wait(60)
        db.session.rollback()
        undone.set()

    with app.test_request_context():
        db.session.execute(sa.text("CREATE TABLE notes (text)"))
        results_of(save, give_up)
        assert db.session.scalars(sa.text("SELECT text FROM notes")).all() == ["kept"]
    with app.app_context():
        db.engine.dispose()
