from __future__ import annotations

from truebox.cli import options, terminal


def command(as_json: options.Json = False) -> None:
    """Show this machine's runtimes, devices, precisions and cores."""
    from truebox.measure.doctor import examine

    found = examine()
    if as_json:
        terminal.show_json(found)
        return
    quota = f"; the cgroup's quota is {found['cgroup_quota']:g}" if found["cgroup_quota"] else ""
    terminal.say(f"truebox {found['truebox']}, Python {found['python']}, {found['system']}")
    terminal.say(f"Processor: {found['processor']}")
    terminal.say(f"Cores: {found['cores']} usable of {found['cores_installed']}{quota}\n")
    terminal.show_table(
        ("runtime", "version", "device", "precisions"),
        (
            (r["runtime"], r["version"], r["device"], " ".join(r["precisions"]))
            if r["available"]
            else (r["runtime"], "-", "-", r["problem"])
            for r in found["runtimes"]
        ),
    )
    for problem in found["problems"]:
        terminal.say(problem, "yellow")
