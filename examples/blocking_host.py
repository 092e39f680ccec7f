"""A blocking host: the Orchestrator runs on one background thread, and any thread may call it."""

from concurrent.futures import ThreadPoolExecutor

from anyio.from_thread import start_blocking_portal

from agentvera_core import Job, Orchestrator, Settings, Source
from agentvera_core.adapters import LocalAgents
from agentvera_core.testing import SCRIPTED, script


def main() -> None:
    orchestrator = Orchestrator(Settings(), process=LocalAgents(SCRIPTED))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(orchestrator) as fleet,
    ):

        def run(number: int) -> str:
            prompt = script({"say": f"Job {number} is done."})
            job = Job(prompt, source=Source.AUTOMATION, agent="scripted", access="read-only")
            return portal.call(fleet.wait, portal.call(fleet.submit, job)).text

        with ThreadPoolExecutor() as threads:
            print(*threads.map(run, range(5)), sep="\n")
        # Plain methods go through the portal too: only its thread may touch the orchestrator.
        print(f"{portal.call(fleet.status).started_today} jobs started today.")


if __name__ == "__main__":
    main()
