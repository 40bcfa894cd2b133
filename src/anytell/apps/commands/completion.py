"""Print a shell completion script for the subcommands and their options.

examples:
  eval "$(anytell completion bash)"
  anytell completion zsh > ~/.zfunc/_anytell
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="shell to generate the script for")


def run_command(args: argparse.Namespace) -> int:
    import shtab

    parser, subparsers = args.build_parser()  # set by cli.build_parser
    for subparser in subparsers.values():
        for action in subparser._actions:
            if action.nargs != 0 and not action.choices:
                action.complete = shtab.FILE
    print(shtab.complete(parser, args.shell))
    return 0
