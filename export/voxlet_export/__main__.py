"""The command line: `python -m voxlet_export describe|export|random`."""

import argparse
import gc
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from . import bundle, random_checkpoint
from .errors import ExportError
from .family import graph_version, open_model
from .source import open_source
from .variant import Variant


def _parser() -> argparse.ArgumentParser:
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument(
        "source", help="a checkpoint folder, a Piper .onnx, or a Hugging Face ID[@REVISION]"
    )
    source.add_argument("--cache", type=Path, help="the folder for downloads")
    source.add_argument("--offline", action="store_true", help="use only what is downloaded")

    parser = argparse.ArgumentParser("python -m voxlet_export")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("describe", parents=[source], help="print a model's sizes as JSON")

    export = commands.add_parser("export", parents=[source], help="write or extend a bundle")
    export.add_argument("--out", type=Path, required=True)
    export.add_argument(
        "--variant",
        action="append",
        help=f"cpu|gpu, fp32|fp16|bf16, none|int8|int4 and fused|math|standard|own, as in "
        f"{Variant()} (the default); VARIANT/GRAPH for one graph of it; may be repeated",
    )

    export.add_argument(
        "--follow",
        action="store_true",
        help="keep the bundle up to date: replace another revision, and add no default variant",
    )

    random = commands.add_parser("random", help="write a checkpoint with random weights")
    random.add_argument("family")
    random.add_argument("--size", default="tiny")
    random.add_argument("--seed", type=int, default=0)
    random.add_argument("--out", type=Path, required=True)
    return parser


def _run(args: argparse.Namespace) -> None:
    if args.command == "random":
        random_checkpoint.write(args.family, args.size, args.seed, args.out)
        return
    source = open_source(args.source, args.cache, args.offline)
    source.cache, source.offline = args.cache, args.offline
    if args.command == "describe":
        source.configs_only = True
        model = open_model(source)
        family = {"family": model.name, "graph_version": graph_version(model.name)}
        print(json.dumps(family | {"footprint": model.footprint()}))
    else:
        default = [] if args.follow else [str(Variant())]
        parts = [name.partition("/") for name in args.variant or default]
        whole = [Variant.parse(variant) for variant, _, graph in parts if not graph]
        single = [(Variant.parse(variant), graph) for variant, _, graph in parts if graph]
        bundle.export(source, args.out, whole, single, follow=args.follow)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(_parser().parse_args(arguments))
    except (ExportError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "status", ExportError.status)
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    # A graph is a great many small objects that all stay alive. At Python's default threshold,
    # searching them for garbage takes up to half of an export's time.
    gc.set_threshold(50_000)
    sys.exit(main())
