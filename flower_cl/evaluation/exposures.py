"""What others could learn from each kind of disclosure, and who is trusted for that to hold.

These are the claims of docs/privacy.md, private-sharing.md and no-pool.md, in short. Change them
together. ``disclosed.py`` decides which of them apply to a run.
"""

from dataclasses import dataclass

COORDINATOR = "The coordinator"
PASSED_ON = "The coordinator, and anyone that it passed them to"
RECEIVERS = "The parties that they were encrypted for"
SUMMING = "Only as a sum, the parties in that sum"
SAME = "Whoever could read its predictions"
BY_THE_BUDGET = (
    "No more about any one labeled row than the privacy budget allows, by differential privacy. A "
    "person with five rows has about five times the epsilon. The pool, the classes, the columns' "
    "names and who took part are public, and how long the site took to answer is not covered."
)


@dataclass(frozen=True)
class Exposure:
    """One kind of disclosure: its ``readers``, what they could learn, and who is ``trusted``."""

    title: str
    readers: str
    learns: str
    trusted: str = ""

    @property
    def names_peers(self) -> bool:
        """Whether its readers are other parties, whom a statement should name."""
        return self.readers in {RECEIVERS, SUMMING}


EXPOSURES = {
    "open": Exposure(
        "Predictions, in open exchange",
        PASSED_ON,
        "Every prediction, unencrypted. A reader can imitate the model's answers, which also hints "
        "at the rows that it trained on.",
        "The coordinator, in full. The site can't see to whom it passed them.",
    ),
    "sealed": Exposure(
        "Predictions, in sealed exchange",
        RECEIVERS,
        "A receiver can imitate the model's answers, which also hints at the rows that it trained "
        "on. Over rounds, some of that reaches the receiver's own peers. The coordinator sees only "
        "the messages' sizes, times and receivers.",
        "Every other party, not to help the coordinator. It chooses the receivers, so with any one "
        "party it can read them all.",
    ),
    "summed": Exposure(
        "Predictions, in summed exchange",
        SUMMING,
        "Sums of all the parties' predictions, weights and class counts. The coordinator reads no "
        "share and no sum. For the parties a sum only blurs this site's part: among three, a "
        "party's own share leaves a mix of two, and a sender with nearly all the weight, or the "
        "only one that knows a class, is nearly the sum. A sum hides nothing of a label column "
        "that only one or two parties have. Several runs with different weights or members can be "
        "solved for each share.",
        "The other parties, not to help the coordinator or each other. The site, never to have "
        "restored its folder from a backup during such a run.",
    ),
    "coarse": Exposure(
        "Coarse predictions",
        SAME,
        "They were rounded, and asking again gives nothing to average. That withstood the "
        "developers' attempts to rebuild rows, which is no proof. Predictions for texts, images "
        "and sparse rows have no protection but the rounding. A reader learns more from each "
        "round and each new pool. It also learns whether the model was pretrained or had no labels "
        "and, in prediction sharing, the number of train rows within a factor of two, which of "
        "several labels or targets the site has, and which quantile a quantile model predicts.",
    ),
    "exact": Exposure(
        "Exact predictions",
        SAME,
        'With predictions = "full", they can be solved for a model\'s train rows or its '
        "coefficients and, in label sharing, for private columns.",
        "Every reader, not to try.",
    ),
    "unrecorded": Exposure(
        "Predictions whose exactness is not recorded",
        SAME,
        "Assume that they were exact, and so could be solved for train rows or private columns, "
        "and that its validation score and class counts went with them.",
        "Every reader, not to try.",
    ),
    "counts": Exposure(
        "Its counts of rows, beside its predictions",
        SAME,
        "How many train rows it has of each class, or for each of several labels or targets. In "
        "regression, how many in all. In survival, how many had the event, but not when.",
    ),
    "validation": Exposure(
        "Its validation score, beside its predictions",
        SAME,
        "How well its model does on its own rows, if it has such a score.",
    ),
    "columns": Exposure(
        "Predictions about its private rows, in label sharing or joint scoring",
        SAME,
        "These predictions are for the very rows whose columns it keeps private, so they show the "
        "columns that matter. If one column alone separates the classes, a reader that knows a few "
        "dozen rows can read that column almost exactly.",
        "The coordinator, to buy true labels. One that knows some rows can label them by a column, "
        "and so have that column shown.",
    ),
    "synthetic": Exposure(
        "Statistics of its train rows, for a synthetic pool",
        SUMMING,
        "Sums with no noise, so they protect a party and not a row: each column's histogram, the "
        "categories that some party has in 5 rows, and means and covariances by class and cluster. "
        "A bin or a count may hold one row. A class or category that only this site has is "
        "described by its rows alone, and two runs that differ by one row give that row away, to "
        "the width of a bin. The coordinator reads no statistic, only how many columns, "
        "categories, bins and clusters there are, and roughly how many rows.",
        "The other parties, not to collude and to add their true shares. Those that collude read "
        "the sum of the rest, which may be this site alone.",
    ),
    "votes-summed": Exposure(
        "Its rows' votes with noise, in a secure sum",
        SUMMING,
        BY_THE_BUDGET,
        "The coordinator and any one other party may collude and cheat. The rest are trusted to "
        "add their share of the noise, once, and to keep it and their keys secret. A site with "
        "only one partner, or no consortium file, added all the noise itself.",
    ),
    "votes-open": Exposure(
        "Its rows' votes with noise, in open exchange",
        PASSED_ON,
        BY_THE_BUDGET,
        "Nobody. The site added all the noise itself.",
    ),
    "shares": Exposure(
        "Masked shares whose purpose is not recorded",
        SUMMING,
        "Sums with no noise, either of predictions or of statistics of its train rows for a "
        "synthetic pool. Assume both. A sum can show a single party's part, and a single row.",
        "The other parties, not to help the coordinator or each other.",
    ),
    "scores": Exposure(
        "Its scores and progress",
        COORDINATOR,
        "How well its models did, whether it kept its own, and when it stopped improving, as far "
        "as the table of what left lists those. A coordinator that cheats can tell from them "
        "how much one peer helps, and how alike two are.",
    ),
    "interval": Exposure(
        "The interval of its gain",
        COORDINATOR,
        "How sure its gain is, and so roughly how many rows it was scored on, and how often its "
        "two models differ on them.",
    ),
    "help": Exposure(
        "How much each peer helped it",
        COORDINATOR,
        "Whose predictions fit this site's labels, and so which parties have rows like its own. A "
        "peer that helps the coordinator can choose its predictions to test a guess about those "
        "labels, one figure in each run.",
    ),
    "nominations": Exposure(
        "The pool rows that it nominated",
        COORDINATOR,
        "Where its model is unsure.",
        "The coordinator, to buy true labels. With false ones it chooses what the rows are ranked "
        "by.",
    ),
    "ids": Exposure(
        "The ids of its pool's rows",
        COORDINATOR,
        "Every id of the run's pool, as it is written.",
    ),
    "digests": Exposure(
        "Hashes of its ids, under the parties' key",
        COORDINATOR,
        "How many ids it has, and how many or whether others share them. A peer learns which of "
        "its own ids this site has too.",
        "Every other party, not to help the coordinator. With any one of them it can test guesses, "
        "and recover ids such as customer numbers.",
    ),
    "plain-digests": Exposure(
        "Hashes of its ids, under no key",
        COORDINATOR,
        "It can test guesses, and so recover ids such as customer numbers, also those that no "
        "partner has.",
    ),
    "profile": Exposure(
        "Its description for a run",
        COORDINATOR,
        "Its pool's size and hash and, except in private sharing, the names of its classes or "
        "label columns, which every party then learns. In survival it gives the power of two that "
        "is nearest to its median time instead, and every party learns the times made of those.",
    ),
    "traffic": Exposure(
        "The traffic itself",
        COORDINATOR,
        "Its name, the sizes and times of its messages, and a short code for a refusal or failure.",
    ),
    "on-trust": Exposure(
        "It had no consortium file, and took the other parties' keys on trust",
        "A coordinator that cheats",
        "It could have posed as another party, and read whatever was encrypted, masked or hashed "
        "for the parties. Votes kept all their noise.",
        "The coordinator, not to cheat.",
    ),
    "earlier": Exposure(
        "An earlier release of flower-cl sent these replies",
        "As above",
        "That release lacked some of the safeguards above. Its predictions were exact by default, "
        "its hashes of ids had no key, and its private sharing had faults that could make a run "
        "cost more than its epsilon.",
    ),
    "unknown": Exposure(
        "Fields that this release doesn't know",
        "Assume the coordinator",
        "This release can't say. Make the statement with the release that wrote the log.",
    ),
}
"""In the order in which a statement gives them."""

GRAVEST = {
    *("open", "exact", "unrecorded", "columns", "synthetic", "shares"),
    *("ids", "plain-digests", "on-trust", "earlier", "unknown"),
}
"""Those that a statement names on its first page."""
