"""The `qualify` command."""

import signal


def main() -> None:
    # An interruption in the middle of an import would end in a traceback, so it waits for `streams.accept_signals`.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    from qualification import cli

    cli.main()


if __name__ == "__main__":
    main()
