"""A replica of `api`: work, and a query through its pool of connections."""

import random
from contextlib import ExitStack

import sqlalchemy
from flask import Flask
from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from .cores import erlang
from .lifetime import Settings
from .workers import Server, compute

# The sleep stands for a disk, so that the database needs none of the machine's few cores.
_QUERY = sqlalchemy.text("SELECT name, pg_sleep(:seconds) FROM items WHERE id = :id")


def add_routes(
    application: Flask, settings: Settings, generator: random.Random, provider: TracerProvider
) -> None:
    engine = sqlalchemy.create_engine(
        settings["database"],
        pool_size=settings["connections"],
        max_overflow=0,
        isolation_level="AUTOCOMMIT",
    )
    with ExitStack() as connections:  # so that no request waits for one to be opened
        for _ in range(settings["connections"]):
            connections.enter_context(engine.connect())
    SQLAlchemyInstrumentor().instrument(engine=engine, tracer_provider=provider)

    @application.get("/item")
    def item() -> dict[str, str]:
        work, seconds = (
            erlang(generator, settings[mean], settings["phases"]) for mean in ("work", "query")
        )
        values = {"seconds": seconds, "id": generator.randint(1, settings["items"])}
        compute(work)
        with engine.connect() as connection:
            return {"name": connection.execute(_QUERY, values).scalar_one()}


if __name__ == "__main__":
    Server(add_routes).run()
