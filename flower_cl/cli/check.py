"""flower-cl check"""

from dataclasses import replace
from pathlib import Path

from flower_cl.cli.console import output
from flower_cl.data.features import Features
from flower_cl.data.ids import Ids
from flower_cl.errors import SetupError
from flower_cl.learners.adapters import as_learner, instantiate
from flower_cl.methods.graph import PeerGraph
from flower_cl.party import Party, holdings_of
from flower_cl.runtime.embedded.engine import check_job
from flower_cl.runtime.job import Job
from flower_cl.scenario.documents import Problems
from flower_cl.scenario.loading import read_scenario
from flower_cl.scenario.site import Site, is_site
from flower_cl.serverapp.strategies.collaboration import Collaboration
from flower_cl.serverapp.strategies.label_sharing import LabelSharing


def check_file(path: Path) -> None:
    problems = Problems()
    parties = _check_site(path, problems) if is_site(path) else _check_scenario(path, problems)
    if count := len(problems.lines):
        lines = [f"{path} has {count} problem{'s' * (count > 1)}:", *problems.lines]
        raise SetupError("\n- ".join(lines))
    for party in parties[:30]:
        held = holdings_of(party)
        sizes = [f"{len(x.labels):,} {role}" for role, x in held.labeled.items() if x]
        output.print(f"{party.name}: {', '.join([*sizes, f'{len(held.pool):,} pool'])} rows")
    output.print(f"{path} is ready.")


def _check_scenario(path: Path, problems: Problems) -> list[Party]:
    scenario = read_scenario(path, None, {}, problems)
    strategy, parties = scenario.strategy, scenario.parties
    if not isinstance(strategy, Collaboration):
        return parties
    names, sound = list(strategy.parties or ()), not problems.lines
    with problems.noting():
        PeerGraph(strategy.graph, names, strategy.seed).at(0)
    if len(parties) < len(names) and parties:  # the rest can still be tried, among themselves
        strategy = replace(strategy, parties=None, graph=None, quorum=None)
    if isinstance(strategy, LabelSharing):
        strategy.out = path.parent
        strategy.oracle = strategy.oracle if sound else list
    with problems.noting():
        if parties:
            check_job(Job.assemble(strategy, parties))
    return parties


def _check_site(path: Path, problems: Problems) -> list[Party]:
    site = Site.read(path, problems)
    if site.state.is_file():
        problems.add(f"state: {site.state} is a file, not a folder.")
    with problems.noting():
        party = site.party()
        _try_alone(party)
        return [party]
    return []


def _try_alone(party: Party) -> None:
    """What can be tried before the classes are agreed."""
    held = holdings_of(party)
    features = Features.learn(held.pool, columns=party.columns)
    for role in ("validation", "test"):
        if labeled := held.labeled[role]:
            features.match(labeled.rows, role)
    Ids.of(held.pool, "The pool")
    for model in (party.model, party.ensemble):
        if model is not None:
            try:
                as_learner(instantiate(model, seed=0, n_features=features.shape[0], n_classes=2))
            except Exception as error:  # it runs the user's code
                raise SetupError(f"The model can't be built: {error}") from error
