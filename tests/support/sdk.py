"""Spares each AWS session from parsing the SDK's models again, which is most of a test's time."""

from functools import cache

from botocore.loaders import create_loader

_shared_loader = cache(create_loader)


def share_models(patch):
    patch.setattr("botocore.session.create_loader", _shared_loader)
