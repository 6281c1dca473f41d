"""The ways in which a request can be refused. `api.problems` turns them into replies."""


class Refusal(Exception):
    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Invalid(Refusal):
    status = 422


class QueueFull(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503


class DiskFull(Refusal):
    status = 507


class TooLarge(Refusal):
    status = 413
