"""C2AL, by Z.-K. Chong, H. Ohsaki and B. Ng, arXiv:2403.18436.

Their paper is "Collaborative Active Learning in Conditional Trust Environment".
"""

from dataclasses import dataclass

from flower_cl.base.settings import Share
from flower_cl.methods.labels.queries import Sampling, SamplingName
from flower_cl.serverapp.strategies.label_sharing import LabelSharing


@dataclass(kw_only=True, eq=False)
class C2AL(LabelSharing):
    """The paper's protocol, in one exchange a round.

    Level 1 is the frozen base models' predictions. From its round ``ensemble_from`` on, each party
    fits its own ``ensemble`` to its columns and level 1; until then its level 1 stands in.
    """

    sampling: SamplingName | Sampling = "least-confidence"
    explore: Share = 0.0
    calibrate: bool = False

    _method = "ensemble"
