"""The network benchmark's results, as tables."""

from collections.abc import Iterable

from timing import geometric_mean

from zoo.catalogue import HEADLINE
from zoo.results import Results, Row

# Targets are set against the faster of these.
YARDSTICKS = ("ONNX Runtime", "OpenVINO")


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def _print_cells(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _print_heading(*cells: str) -> None:
    _print_cells(*cells)
    _print_cells(*["---"] * len(cells))


def print_times_heading(results: Results) -> None:
    versions = [f"{name} {version}" for name, version in results.rivals.items()]
    print(", ".join(["float32", results.machine, *versions]) + ".")
    print(
        "Ratios are the rival's time over ours, and `lead` is that of the faster of "
        f"{' and '.join(YARDSTICKS)}.\n"
        "`serial` is the share of one thread's time outside parallel calls (target: at most 2%).\n"
    )
    _print_heading("network", "batch", "ms", "lead", "target", *results.rivals, "serial")


def print_times(row: Row, rivals: Iterable[str]) -> None:
    ratios = [row.ratio(YARDSTICKS), row.target, *(row.ratio([rival]) for rival in rivals)]
    _print_cells(
        row.title,
        row.batch,
        _cell(row.ms.get("Transom"), "{:.2f}"),
        *(_cell(ratio, "{:.2f}x") for ratio in ratios),
        _cell(row.serial, "{:.1%}"),
    )


def _print_means(results: Results) -> None:
    if {row.name for row in results.rows} & {network.name for network in HEADLINE}:
        print("\nTargets for the lead: a mean of 1.4x at batch 1, none under 1.0x at any batch.")
    print()
    _print_heading("batch", "against the fastest of", "networks", "geometric mean", "lowest")
    yardsticks = tuple(name for name in results.rivals if name in YARDSTICKS)
    for batch in dict.fromkeys(row.batch for row in results.rows):
        same = [row for row in results.rows if row.batch == batch]
        for group in dict.fromkeys([yardsticks, tuple(results.rivals)]):
            if ratios := [(ratio, row.title) for row in same if (ratio := row.ratio(group))]:
                _print_cells(
                    batch,
                    ", ".join(group),
                    f"{len(ratios)} of {len(same)}",
                    f"{geometric_mean(ratio for ratio, _ in ratios):.2f}x",
                    "{:.2f}x, {}".format(*min(ratios)),
                )


def _print_memory(results: Results) -> None:
    print("\nPeak resident MiB while loading and running the model, less Python and NumPy:\n")
    runtimes = ["Transom", *results.rivals]
    _print_heading("network", "batch", *runtimes)
    for row in results.rows:
        peaks = (_cell(row.peak_mib.get(name), "{:.0f}") for name in runtimes)
        _print_cells(row.title, row.batch, *peaks)


def print_conclusions(results: Results) -> None:
    if results.rivals:
        _print_means(results)
    _print_memory(results)
    failures = [
        f"- {row.title}, {name}: {why}"
        for row in results.rows
        for name, why in row.failures.items()
    ]
    if failures:
        print("\nWhy there are dashes:\n", *dict.fromkeys(failures), sep="\n")
    if start := results.start_to_answer_ms:
        print(
            f"\nResNet-18 from process start to answer: {start['Transom']:.0f} ms, against "
            f"{start['ONNX Runtime']:.0f} ms for Python with ONNX Runtime (target: under half)."
        )
