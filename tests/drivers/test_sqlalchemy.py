"""SQLAlchemy's Core, ORM and reflection."""

import datetime
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql

from tests.drivers.support import HELD, MARKED, approve_big, contents, dump, times_committed

DRIVERS = pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    name = orm.mapped_column(sa.String(50), unique=True, comment="As printed")
    mood = orm.mapped_column(sa.Enum("calm", "cross", name="mood"), server_default="calm")
    books = orm.relationship("Book", cascade="all, delete-orphan", order_by="Book.id")


class Book(Base):
    __tablename__ = "books"
    id = orm.mapped_column(sa.Integer, sa.Identity(), primary_key=True)
    author_id = orm.mapped_column(sa.ForeignKey("authors.id"), index=True)
    details = orm.mapped_column(postgresql.JSONB)
    seen = orm.mapped_column(sa.DateTime)


@contextmanager
def engine_for(dsn, driver="psycopg", **options):
    engine = sa.create_engine(dsn.replace("postgresql:", f"postgresql+{driver}:"), pool_pre_ping=True, **options)
    try:
        yield engine
    finally:
        engine.dispose()


@DRIVERS
def test_the_orm_creates_and_edits_its_tables(either, same_as_direct, shop, twin, driver):
    def work(dsn):
        with engine_for(dsn, driver) as engine, orm.Session(engine) as session:
            Base.metadata.create_all(engine)
            session.add_all(Author(name=f"a{n}", books=[Book(details={"n": n}), Book()]) for n in range(20))
            session.commit()
            with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
                session.add(Author(name="a1"))
            for author in session.scalars(sa.select(Author).where(Author.id < 5).with_for_update()):
                author.mood = "cross"
            session.delete(session.get(Author, 7))
            session.commit()
            authors = session.scalars(sa.select(Author).options(orm.selectinload(Author.books)).order_by(Author.id))
            return [(author.name, author.mood, [book.details for book in author.books]) for author in authors]

    assert len(same_as_direct(either, work)) == 19
    assert dump(shop, "--schema-only") == dump(twin, "--schema-only")


def test_core_works_on_reflected_tables(either, same_as_direct):
    def work(dsn):
        with engine_for(dsn) as engine, engine.begin() as connection:
            (metadata := sa.MetaData()).reflect(connection)
            customers, orders = metadata.tables["customers"], metadata.tables["orders"]
            upsert = postgresql.insert(customers).values([{"id": 1, "name": "old"}, {"id": 100, "name": "new"}])
            connection.execute(upsert.on_conflict_do_update(index_elements=["id"], set_={"name": upsert.excluded.name}))
            theirs = (orders.c.customer == customers.c.id) & (customers.c.name == "customer 7")
            paid = connection.execute(orders.update().where(theirs).values(paid=True)).rowcount
            streamed = connection.execute(orders.select().order_by("id").execution_options(yield_per=700)).all()
            inspector = sa.inspect(connection)
            found = [inspector.get_columns("orders"), inspector.get_indexes("orders"), inspector.get_enums()]
            return paid, streamed, repr(found), inspector.get_foreign_keys("orders")

    paid, _, _, keys = same_as_direct(either, work)
    assert paid > 0
    assert keys[0]["options"] == {"ondelete": "CASCADE"}


def test_drop_all_is_held_at_its_first_drop(either, db):
    with engine_for(db.dsn) as engine:
        Base.metadata.create_all(engine)
    db.run("INSERT INTO authors (name) VALUES ('a'); INSERT INTO books (author_id) VALUES (1), (1)")
    before = contents(db)
    with engine_for(either.dsn(db)) as engine, pytest.raises(sa.exc.OperationalError, match=HELD):
        Base.metadata.drop_all(engine)
    assert either.ticket(db)["sql"].split() == ["DROP", "TABLE", "books"]
    assert contents(db) == before


@DRIVERS
def test_a_hold_commits_once_when_sent_again(either, shop, driver):
    orders = sa.table("orders", sa.column("id", sa.Integer), sa.column("note", sa.Text))
    mark = orders.update().where(orders.c.id <= MARKED).values(note=orders.c.note + "!")
    with engine_for(either.dsn(shop), driver, pool_size=1, max_overflow=0) as engine:
        with pytest.raises(sa.exc.OperationalError, match=HELD) as caught, engine.begin() as connection:
            connection.execute(mark)
        assert not caught.value.connection_invalidated
        approve_big(either, shop)
        with engine.begin() as connection:
            connection.execute(mark)
        with pytest.raises(sa.exc.OperationalError, match=HELD), engine.begin() as connection:
            connection.execute(mark)
    assert times_committed(shop) == 1


@DRIVERS
def test_a_flush_with_a_new_timestamp_passes_once_fresh_values_are_approved(proxy, db, driver):
    def send():
        with orm.Session(engine) as session, session.begin():
            for book in session.scalars(sa.select(Book).order_by(Book.id)):
                book.seen = datetime.datetime.now()

    with engine_for(proxy.dsn(db), driver) as engine:
        Base.metadata.create_all(engine)
        db.run("INSERT INTO books (details) SELECT NULL FROM generate_series(1, 110)")
        with pytest.raises(sa.exc.OperationalError, match=HELD):
            send()
        assert db.value("SELECT count(seen) FROM books") == 0
        proxy.approve(db, fresh_values=True)
        send()
    assert db.value("SELECT count(seen) FROM books") == 110


@DRIVERS
def test_a_pooled_connection_forgets_its_options(wrapping, same_as_direct, shop, driver):
    def work(dsn):
        with engine_for(dsn, driver, pool_size=1, max_overflow=0) as engine:
            seen = []
            for key, level in enumerate(["SERIALIZABLE", "AUTOCOMMIT"], 100):
                reading = engine.execution_options(isolation_level=level, postgresql_readonly=True)
                with reading.connect() as connection:
                    seen.append(connection.scalar(sa.text("SHOW transaction_read_only")))
                with engine.begin() as connection:
                    connection.execute(sa.text("INSERT INTO customers VALUES (:key)"), {"key": key})
            return seen

    assert same_as_direct(wrapping, work)[0] == "on"
    assert shop.value("SELECT count(*) FROM customers") == 52
