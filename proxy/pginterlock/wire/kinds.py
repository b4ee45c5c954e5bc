"""The first byte of each message, by the name that the protocol's documentation gives it."""

# From a client.
QUERY, FUNCTION_CALL, TERMINATE = b"QFX"
PARSE, BIND, DESCRIBE, EXECUTE, CLOSE, FLUSH, SYNC = b"PBDECHS"
COPY_DATA, COPY_DONE, COPY_FAIL = b"dcf"  # the first two go either way

# From a server.
PARSE_COMPLETE, BIND_COMPLETE, CLOSE_COMPLETE = b"123"
PARAMETER_DESCRIPTION, ROW_DESCRIPTION, NO_DATA = b"tTn"
DATA_ROW, COMMAND_COMPLETE, EMPTY_QUERY, PORTAL_SUSPENDED, COPY_IN = b"DCIsG"
ERROR, NOTICE, NOTIFICATION, PARAMETER_STATUS, READY = b"ENASZ"

# What ReadyForQuery says of the transaction.
IDLE, IN_BLOCK, FAILED = b"ITE"
