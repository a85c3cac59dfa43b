"""Starts `mcp wrap` without loading click, which would treble the time that a client waits for its server."""


def run_proxy_if_plain(arguments: list[str]) -> None:
    """Takes what follows `keelmark mcp`, if it is as `mcp install` writes it. All else is left to the full command."""
    if arguments[:1] != ["wrap"] or "--" not in arguments[:-1]:
        return
    split = arguments.index("--")
    names, values = arguments[1:split:2], arguments[2:split:2]
    if len(names) == len(values) and all(values) and set(names) <= {"--name", "--store"}:
        from keelmark.capture.mcp.stdio import wrap

        options = dict(zip(names, values))
        wrap(arguments[split + 1 :], options.get("--name"), options.get("--store"))
