from __future__ import annotations

from truebox.cli import options, terminal
from truebox.cli.force import Force


@options.with_overrides(*options.MODEL, *options.RESULTS)
def command(
    reference: options.Reference,
    candidate: options.Candidate,
    images: options.Images,
    batch: options.Batches = None,
    conf: options.GateConf = 0.25,
    min_agreement: options.MinAgreement = 0.95,
    overrides: options.Overrides = options.NONE,
    report: options.Report = None,
    force: Force = False,
    as_json: options.Json = False,
) -> int:
    """Check that a candidate sees what its reference sees."""
    from truebox.gate.verdict import Rules
    from truebox.outputs import kinds
    from truebox.outputs.guard import claim
    from truebox.trial.inputs import inputs_of
    from truebox.trial.lab import Lab
    from truebox.trial.verify import resolve_pair, try_pair

    batches = options.batches(batch)
    inputs = inputs_of([reference, candidate], overrides, images) if report else []
    with claim(report, kinds.REPORT, inputs, force), Lab(images, Rules(conf, min_agreement)) as lab:
        trial = try_pair(lab, *resolve_pair(lab, reference, candidate, overrides), batches)
        if report:
            from truebox.report.page import write_report

            write_report(report, f"{candidate} against {reference}", lab.sample, trial, rules=lab.rules)
    if as_json:
        terminal.show_json(trial.verdict.to_json())
    else:
        terminal.show_verdict(trial.verdict)
        if trial.verdict.verdict == "fail":
            terminal.say("To find the cause, run the same command with `diagnose` in place of `verify`.")
    return trial.verdict.status
