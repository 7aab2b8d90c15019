"""A regression run: every model, or one shard's."""

import threading
from multiprocessing.pool import ThreadPool

from edgetpu_pipeline.commands.regress import history
from edgetpu_pipeline.commands.regress.one_model import run_model
from edgetpu_pipeline.commands.regress.options import Options
from edgetpu_pipeline.commands.regress.plan import PlannedModel, find_models, plan_digest, share_of
from edgetpu_pipeline.commands.regress.publish import clear, publish
from edgetpu_pipeline.commands.regress.results import STATUS_WORDS, ModelResult, Run
from edgetpu_pipeline.support import progress


def regress(options: Options) -> Run:
    models = find_models(options.folder)
    plan, share = plan_digest(models), share_of(models, options.shard)
    clear(options.out, options.shard)
    history.append(options.history_file, ())  # If it cannot be written, say so before the work.
    writing = threading.Lock()

    def run_and_record(model: PlannedModel) -> ModelResult:
        result = run_model(model, options)
        with writing:
            history.append(options.history_file, [result])
        return result

    results: list[ModelResult] = []
    progress.announce("Building the models", 0, len(share))
    # The threads only wait on child processes. Unlike an executor's, they do not hold up the exit after Ctrl-C.
    with ThreadPool(max(min(options.jobs, len(share)), 1)) as pool:
        for result in pool.imap_unordered(run_and_record, share):
            results.append(result)
            progress.announce(f"{result.name}: {STATUS_WORDS[result.status]}", len(results), len(share))
    run = Run(shard=options.shard, plan=plan, results=tuple(sorted(results, key=lambda result: result.name)))
    publish(run, options.out, options.history_file)
    return run
