from tracebus.cli._options import DirectoryArgument, DirectoryOption, watched_folder
from tracebus.cli._terminal import UserError
from tracebus.sinks import require_extra


def command(directory: DirectoryArgument = None, directory_option: DirectoryOption = None) -> None:
    """Let a coding assistant read runs: a read-only MCP server on standard input and output.

    \b
    Examples:
      tracebus mcp --dir /path/to/traces

    \b
    The same, in the assistant's settings:
      {"command": "tracebus", "args": ["mcp", "--dir", "/path/to/traces"]}
    """
    folder = watched_folder(directory, directory_option)
    try:
        require_extra("mcp", "mcp")
    except ModuleNotFoundError as error:
        raise UserError(str(error)) from None
    from tracebus.cli._assistant import serve

    serve(folder)
