"""Swap beside free memory and load, from /proc. Swap in use is not by itself a shortage."""

import os
import re
import time
from pathlib import Path

from pginterlock.triage.findings import Finding, Json, Measured, Outcome, StepError

LISTED = 10
PAGES_PER_SECOND = 100  # swapped in or out, that count as swapping now
_NUMBER = re.compile(r"^(\w+):?\s+(\d+)", re.MULTILINE)


def _numbers(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in _NUMBER.findall(text)}


def _swapped_pages(proc: Path) -> int:
    counters = _numbers((proc / "vmstat").read_text())
    return counters.get("pswpin", 0) + counters.get("pswpout", 0)


def _processes(proc: Path) -> list[Json]:
    """By name only: a command line may hold a password."""
    found: list[Json] = []
    for status in proc.glob("[0-9]*/status"):
        try:
            text = status.read_text(errors="replace")
        except OSError:
            continue  # it has just ended
        sizes, name = _numbers(text), text.partition("\n")[0].removeprefix("Name:").strip()
        if swap := sizes.get("VmSwap"):
            found.append({"pid": int(status.parent.name), "name": name, "swap_kb": swap, "rss_kb": sizes.get("VmRSS")})
    return sorted(found, key=lambda process: -process["swap_kb"])[:LISTED]


def _swap(memory: Json, rate: float, measured: list[Measured]) -> Finding:
    used, available = memory["swap_used_kb"], memory["available_kb"]
    if not used:
        return Finding("swap", "ok", measured, "No swap is in use.")
    needed = used + memory["total_kb"] // 10
    fits, quiet = available > needed, rate < PAGES_PER_SECOND
    remedy = {
        "command": "swapoff -a && swapon -a",
        "pre_check": {
            "condition": "Available memory exceeds the swap in use plus a tenth of RAM, and nothing is swapping now.",
            "command": "free -k && vmstat 1 5",
            "needed_kb": needed,
            "available_kb": available,
            "passed": fits and quiet,
        },
        "executed": False,
    }
    if fits and quiet:
        inferred = (
            "Swap is in use while RAM is free and little is moving, so these pages are left from earlier pressure. "
            "A process stalls when it next touches them. A person can clear them, after repeating the pre-check."
        )
        return Finding("swap", "info", measured, inferred, remedy)
    inferred = "The machine is swapping now." if not quiet else "What is in swap would not safely fit in RAM."
    inferred += " Do not turn swap off, which could get Postgres killed. Reduce the use of memory first."
    return Finding("swap", "warning", measured, inferred, remedy)


def observe(interval: float, database_host: str | None, proc: Path = Path("/proc")) -> Outcome:
    try:
        before, started = _swapped_pages(proc), time.monotonic()
        time.sleep(interval)
        rate = round((_swapped_pages(proc) - before) / (time.monotonic() - started), 1)
        info = _numbers((proc / "meminfo").read_text())
        memory = {
            "total_kb": info["MemTotal"],
            "available_kb": info["MemAvailable"],
            "swap_total_kb": info["SwapTotal"],
            "swap_used_kb": info["SwapTotal"] - info["SwapFree"],
        }
        averages = [float(word) for word in (proc / "loadavg").read_text().split()[:3]]
    except (OSError, KeyError, ValueError) as error:
        raise StepError(f"Could not read {proc}: {error}.") from None
    cores, processes = os.cpu_count() or 1, _processes(proc)
    load = {"averages": averages, "cores": cores}
    of_memory, of_load = Measured(f"read {proc}/meminfo", memory), Measured(f"read {proc}/loadavg", load)
    of_paging = Measured(f"read {proc}/vmstat twice", {"pages_swapped_per_second": rate})
    findings = [_swap(memory, rate, [of_memory, of_paging, of_load, Measured(f"read {proc}/*/status", processes)])]
    if memory["available_kb"] < memory["total_kb"] // 20:
        findings.append(Finding("memory", "warning", [of_memory], "Under 5% of RAM is available."))
    if averages[0] > 2 * cores:
        inferred = "Tasks are queueing. Linux counts those that wait for the disk, so this need not be CPU."
        findings.append(Finding("load", "warning", [of_load], inferred))
    limitations = ["These figures are for the machine that triage runs on. A container's own limit is not shown."]
    if database_host and database_host not in ("localhost", "127.0.0.1", "::1") and database_host[0] not in "/@":
        limitations.append(f"The database is at {database_host}, which may be another machine.")
    return Outcome({"memory": memory, "load": load, **of_paging.value, "processes": processes}, findings, limitations)
