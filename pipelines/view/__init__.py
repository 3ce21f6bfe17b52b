"""The reading page: a local web application on a result folder's store."""

from pipelines.view.app import make_app
from pipelines.view.desk import Desk
from pipelines.view.server import Server

__all__ = ["Desk", "Server", "make_app"]
