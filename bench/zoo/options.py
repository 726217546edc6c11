"""The network benchmark's command line."""

import argparse
import re
from pathlib import Path

from zoo.catalogue import HEADLINE, MORE, SIGNALS_AND_VOLUMES, Network, by_source
from zoo.report import YARDSTICKS
from zoo.runtimes import RIVALS

BUILD = Path(__file__).parents[2] / "build"


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def _matching(text: str, known: tuple[Network, ...]) -> list[Network]:
    if ":" in text:
        return [by_source(text)]
    # A name is not also a pattern, or `mobilenetv3` could not be had without `mobilenetv3s`.
    every = HEADLINE + MORE + SIGNALS_AND_VOLUMES
    if named := [network for network in every if network.name == text.lower()]:
        return named
    matches = re.compile(text, re.IGNORECASE).search
    if found := [network for network in known if matches(network.name) or matches(network.title)]:
        return found
    raise ValueError(f"'{text}' matches none of {', '.join(network.name for network in known)}")


def parse_options(description: str) -> argparse.Namespace:
    rivals = {name.lower().replace(" ", ""): name for name in RIVALS}
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        default=[""],
        help="names of networks, patterns for their names or titles, or any timm:MODEL or "
        "torchvision:MODEL, with @SIDE after it for another size than 224",
    )
    add("--more", action="store_true", help="a second set of networks instead")
    add(
        "--signals-and-volumes",
        action="store_true",
        help="the 1-D and 3-D networks instead, by default at batch 1 and beside two rivals",
    )
    add("--batches", type=_count, nargs="+", default=[1, 16])
    add("--rivals", nargs="*", choices=rivals, default=list(rivals))
    add("--rounds", type=_count, help="by default 4 at batch 1, and 2 above")
    add("--seconds", type=float, default=0.2, help="of each turn")
    add("--threads", type=_count, help="by default Transom's own choice")
    add("--no-serial", action="store_true", help="do not measure the serial share")
    add("--worst", type=_count, help="list this many ill-divided calls of each network")
    add("--build", type=_absolute, default=BUILD / "release", help="the build of Transom to time")
    add("--models", type=_absolute, default=BUILD / "zoo", help="where they are kept")
    add("--json", type=Path, default=BUILD / "networks.json", help="where the results go")
    add("--chart", type=Path, default=BUILD / "networks.png", help="of the first batch size")
    add("--prepare", action="store_true", help="only export and convert")
    add("--again", action="store_true", help="only report and draw what --json holds")
    options = parser.parse_args()
    known = MORE if options.more else HEADLINE
    if options.signals_and_volumes:
        known = SIGNALS_AND_VOLUMES
        parser.set_defaults(
            batches=[1],
            rivals=[key for key, name in rivals.items() if name in YARDSTICKS],
            json=BUILD / "signals-and-volumes.json",
            chart=BUILD / "signals-and-volumes.png",
        )
        options = parser.parse_args()
    try:
        found = [_matching(text, known) for text in options.rows]
    except (ValueError, re.error) as error:
        parser.error(f"--rows: {error}")
    options.networks = list(dict.fromkeys(network for some in found for network in some))
    options.rivals = [name for key, name in rivals.items() if key in options.rivals]
    return options
