"""Whom to act as in AWS. Importing this does not import boto3."""

from typing import NamedTuple, Self

from phzproxy.config.tables import CredentialSettings


class Credentials(NamedTuple):
    """With no field set, the ambient credentials."""

    profile: str | None = None
    role_arn: str | None = None
    external_id: str | None = None

    @classmethod
    def of(cls, table: CredentialSettings) -> Self:
        return cls(table.profile, table.role_arn, table.external_id)


AMBIENT = Credentials()
