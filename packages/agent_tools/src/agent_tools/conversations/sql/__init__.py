"""The database. It is imported only when a store is made, because it needs SQLAlchemy."""
