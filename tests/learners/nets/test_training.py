"""Nets as their owners write them, through training, saving, pretraining and export."""

import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.naive_bayes import GaussianNB
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from flower_cl import Model, Party, PredictionSharing, SetupError, Task, TorchLearner, simulate
from flower_cl.client.pretrained import pretrained_model
from flower_cl.core.seeds import repeatable
from flower_cl.learners.pretrained import trainable_copy, untrained_copy
from flower_cl.runtime import pickling
from flower_cl.storage import frozen
from flower_cl.storage.files import from_json, read_archive, to_json
from flower_cl.storage.stores import FolderStore
from tests.helpers import Wire

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning"),
    pytest.mark.usefixtures("no_reports"),
]

CODES = np.arange(48) % 4
ROWS = (np.eye(4)[CODES] + np.random.RandomState(0).normal(0, 0.1, (48, 4))).astype(np.float32)
FAST = partial(torch.optim.Adam, lr=0.1)


class Ends(nn.Module):
    def __init__(self, outputs, end=lambda logits: logits, body=None):
        super().__init__()
        self.body = body or nn.Identity()
        self.head = nn.Linear(4, outputs)
        self.end = end

    def forward(self, rows):
        return self.end(self.head(self.body(rows)))


def learner(make, **options):
    defaults = {"optimizer": FAST, "epochs": 10, "batch_size": 16}
    with repeatable(0):
        return TorchLearner(make(), **defaults | options)


def trained(source, classes=4, rows=ROWS):
    with repeatable(0):
        model = Model.build(source, Task(tuple(range(classes)), seed=0), rows)
        return model.learn(rows, model.targets(CODES % (classes or 4)))


def assert_learns_and_carries_on(source, classes=4, rows=ROWS):
    """Returns its probabilities."""
    model = trained(source, classes, rows)
    predicted = model.predict_proba(rows)
    assert predicted[np.arange(48), CODES % classes].mean() > 0.75
    assert np.allclose(model.predict_proba(rows[:1]), predicted[:1], atol=0.01)
    twins = [model, Model.restore(model.dump(), source), trainable_copy(model)]
    for twin in twins:
        with repeatable(1):
            twin.learner.step(rows[:8], predicted[8:16], np.ones(8), pace=1)
            twin.learner.step(rows[:1], predicted[1:2], np.ones(1), pace=1)
        assert np.array_equal(twin.predict_proba(rows), model.predict_proba(rows))
    return predicted


def by_hand(logits):
    return logits.exp() / logits.exp().sum(dim=1, keepdim=True)


class SoftmaxInUse(Ends):
    def forward(self, rows):
        logits = super().forward(rows)
        return logits if self.training else logits.softmax(dim=1)


@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (partial(Ends, 4, nn.Softmax(dim=1)), None),
        (partial(Ends, 4, lambda x: (functional.softmax(x, dim=-1), x)), nn.CrossEntropyLoss()),
        (partial(Ends, 4, by_hand), functional.nll_loss),
        (partial(Ends, 4, nn.LogSoftmax(dim=1)), nn.NLLLoss(reduction="none")),
        (partial(Ends, 4, nn.Softmax(dim=1)), nn.KLDivLoss(reduction="batchmean")),
        (partial(Ends, 4), lambda x, y: functional.nll_loss(x.log_softmax(1), y)),
        (partial(SoftmaxInUse, 4), None),
    ],
)
def test_an_ending_and_its_loss_give_what_logits_give(make, loss):
    predicted = assert_learns_and_carries_on(learner(make, loss=loss))
    plain = trained(learner(partial(Ends, 4))).predict_proba(ROWS)
    assert np.allclose(predicted, plain, atol=0.05)


@pytest.mark.parametrize(
    ("end", "loss"),
    [
        (torch.squeeze, None),
        (torch.squeeze, nn.BCEWithLogitsLoss()),
        (nn.Identity(), nn.BCELoss()),
        (nn.Sigmoid(), None),
        (nn.Sigmoid(), functional.binary_cross_entropy_with_logits),
        (lambda x: torch.sigmoid(x).view(-1), nn.BCELoss(reduction="none")),
        (lambda x: 1 / (1 + (-x).exp()), functional.binary_cross_entropy),
    ],
)
def test_one_output_is_for_the_second_class(end, loss):
    predicted = assert_learns_and_carries_on(learner(partial(Ends, 1, end), loss=loss), classes=2)
    net = trained(learner(partial(Ends, 1)), classes=2).learner.module
    assert np.allclose(predicted[:, 1:], net(torch.tensor(ROWS)).sigmoid().detach(), atol=1e-3)


def test_the_class_weights_of_nll_loss_count():
    loss = nn.NLLLoss(weight=torch.tensor([1.0, 0, 1, 1]))
    model = trained(learner(partial(Ends, 4, nn.LogSoftmax(dim=1)), loss=loss))
    assert set(model.predict(ROWS)) == {0, 2, 3}


@pytest.mark.parametrize(
    ("source", "classes", "message"),
    [
        (Ends(4, nn.Softmax(dim=0)), 4, "over the rows"),
        (Ends(1, nn.Softmax(dim=1)), 2, "always 1"),
        (Ends(1), 4, "1 outputs, but there are 4"),
        (TorchLearner(Ends(4), optimizer=lambda _: FAST(Ends(4).parameters())), 4, "another net"),
    ],
)
def test_a_net_that_could_never_learn_is_refused(source, classes, message):
    with pytest.raises(SetupError, match=message):
        trained(source, classes)


def test_a_model_saved_without_traits_predicts_as_it_did():
    source = learner(partial(Ends, 4, nn.Softmax(dim=1)))
    model = trained(source)
    files = model.dump()
    about = from_json(files["learner/torch.json"])
    del about["traits"]
    older = Model.restore(files | {"learner/torch.json": to_json(about)}, source)
    twice = torch.tensor(model.predict_proba(ROWS)).softmax(dim=1)
    assert np.allclose(older.predict_proba(ROWS), twice, atol=1e-6)


def test_a_regression_net_that_ends_in_softplus_can_go_below_the_mean():
    model = trained(learner(partial(Ends, 1, nn.Softplus()), epochs=20), classes=0)
    assert model.score(ROWS, CODES) > 0.85


def older_norm():
    return nn.utils.weight_norm(nn.Linear(4, 4))


def newer_norm():
    return parametrizations.weight_norm(nn.Linear(4, 4))


def lazy():
    return nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(4))


@pytest.mark.parametrize(
    "source",
    [
        learner(lazy),
        learner(older_norm),
        learner(newer_norm),
        learner(lambda: Ends(4).half()),
        learner(lambda: Ends(4, nn.Softmax(dim=1)).bfloat16()),
        learner(lambda: Ends(4).half(), optimizer=partial(torch.optim.Adagrad, lr=0.5)),
        learner(partial(Ends, 4, lambda x: x.squeeze().log_softmax(dim=1))),
        learner(partial(Ends, 4, nn.Sigmoid()), loss=nn.BCELoss(), epochs=20),
        learner(partial(Ends, 4), optimizer=partial(torch.optim.LBFGS, max_iter=2), epochs=3),
    ],
)
def test_awkward_layers_train_and_can_be_pickled(source):
    unpickled = pickle.loads(pickling.dumps(source))
    assert np.array_equal(
        assert_learns_and_carries_on(source), trained(unpickled).predict_proba(ROWS)
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_net_trains_and_the_original_is_left_alone():
    source = learner(lambda: torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.Softmax(dim=1))))
    assert trained(source).predict_proba(ROWS).max() > 0.9
    assert all(weight.grad is None for weight in source.module.parameters())


@pytest.mark.parametrize("make", [older_norm, newer_norm])
def test_a_normed_weight_is_forgotten(make):
    model = trained(learner(make))
    with repeatable(0):
        assert (
            untrained_copy(model).predict_proba(ROWS).max() < 0.6 < model.predict_proba(ROWS).max()
        )


def test_half_precision_keeps_updates_too_small_for_it():
    slow = partial(torch.optim.SGD, lr=1e-3)
    source = learner(lambda: nn.Linear(4, 4, bias=False).bfloat16(), optimizer=slow)
    nn.init.ones_(source.module.weight)
    assert (trained(source).learner.module.weight != 1).any()


class OneHot(Ends):
    def forward(self, codes):
        return self.head(functional.one_hot(codes[:, 0], 4).float())


class Positioned(Ends):
    def forward(self, rows):
        return self.head(rows) + self.body.weight[0]


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (partial(OneHot, 4), CODES[:, None]),
        (partial(Ends, 4, body=nn.EmbeddingBag(4, 4, sparse=True)), CODES[:, None].astype(float)),
        (partial(Positioned, 4, body=nn.Embedding(1, 4)), np.eye(4, dtype=np.uint8)[CODES]),
    ],
)
def test_whole_numbers_come_in_the_type_that_the_net_takes(make, rows):
    assert_learns_and_carries_on(learner(make), rows=rows)


def backbone(**norm):
    return nn.Sequential(nn.Linear(4, 64), nn.BatchNorm1d(64, **norm), nn.Linear(64, 4))


class Detached(Ends):
    def forward(self, rows):
        with torch.no_grad():
            features = self.body(rows)
        return self.head(features)


def frozen_net(**norm):
    return Ends(4, body=backbone(**norm).requires_grad_(False))


@pytest.mark.parametrize(
    "source",
    [
        learner(frozen_net),
        learner(partial(frozen_net, affine=False)),
        learner(lambda: Detached(4, body=backbone())),
        learner(lambda: Ends(4, body=backbone()), optimizer=lambda x: FAST(list(x)[-2:])),
    ],
)
def test_a_frozen_backbone_stays_as_it_is_and_is_saved_apart(source):
    model = Model.restore(trained(source).dump(), source)
    model.learn(ROWS, model.targets(CODES))
    before, after = (x.module.body.state_dict() for x in (source, model.learner))
    assert all(before[name].equal(after[name]) for name in before)
    each_round = torch.load(io.BytesIO(model.dump()["learner/weights.pt"]))
    assert list(each_round) == ["head.weight", "head.bias"]


def test_a_norm_beside_the_head_still_learns():
    def probe():
        body = backbone().requires_grad_(False)
        return nn.Sequential(body, nn.BatchNorm1d(4, affine=False), nn.Linear(4, 4))

    assert trained(learner(probe)).learner.module[1].num_batches_tracked == 30


def parties(source):
    test = (ROWS, CODES)
    return [
        Party("net", source, (ROWS[:12], CODES[:12]), pool=ROWS, test=test, trained=False),
        Party("bayes", GaussianNB(), (ROWS[12:], CODES[12:]), pool=ROWS, test=test),
    ]


def test_frozen_weights_are_written_once_and_read_for_each_message(tmp_path, monkeypatch):
    written = []
    write = FolderStore.write

    def watched(store, name, files):
        written.extend(name for file in files if file.endswith(frozen.FROZEN))
        write(store, name, files)

    strategy = PredictionSharing(
        parties=["net", "bayes"], rounds=3, block=2, calibrate=False, validation_share=0
    )
    both = parties(learner(frozen_net, epochs=1))
    whole = simulate(strategy, both, workers=1)
    monkeypatch.setattr(FolderStore, "write", watched)
    Wire(both, folder=tmp_path / "sites").start(strategy)  # which rebuilds it for each message
    (saved,) = tmp_path.glob("sites/net/*/model.zip")
    rebuilt = Model.restore(read_archive(saved), both[0].model)
    assert np.array_equal(rebuilt.predict_proba(ROWS), whole.models["net"].predict_proba(ROWS))
    assert [name.partition("-")[0] for name in written] == ["frozen", "model"]


def test_frozen_weights_that_change_or_are_damaged_are_saved_again(tmp_path):
    store = FolderStore(tmp_path)
    first, second = (frozen.set_aside(store, {"a/frozen.pt": x}) for x in (b"one", b"two"))
    frozen.remove_unused(store, [second])
    with pytest.raises(SetupError, match=r"frozen-\w+\.zip is missing"):
        frozen.put_back(store, first)
    (kept,) = tmp_path.glob("*.zip")
    kept.write_bytes(b"")
    frozen.set_aside(store, {"a/frozen.pt": b"two"})
    assert frozen.put_back(store, second)["a/frozen.pt"] == b"two"


def test_a_pretrained_net_with_one_sigmoid_predicts_and_exports_as_its_owner_has_it():
    def make():
        return Ends(1, lambda x: (x.sigmoid().squeeze(1), None), older_norm())

    net = trained(learner(make), classes=2).learner.module.requires_grad_(False)
    labels = np.array(["no", "yes"])[CODES % 2]
    party = Party("a", net, (ROWS, labels), pool=ROWS, trained=True)
    model = pretrained_model(party, Task(("maybe", "no", "yes"), seed=0))
    predicted = model.predict_proba(ROWS)
    assert np.allclose(predicted[:, 2], net(torch.tensor(ROWS))[0], atol=1e-6)
    model.export("out")
    exported = torch.export.load("out/model.pt2").module()
    assert np.allclose(exported(torch.tensor(ROWS[:1])), predicted[:1], atol=1e-6)


def test_a_hugging_face_model_is_fine_tuned_unless_it_is_said_to_be_trained():
    from transformers import DistilBertConfig
    from transformers import DistilBertForSequenceClassification as Classifier

    words = ["d", "c", "b", "a"]
    sizes = {"vocab_size": 5, "dim": 80, "hidden_dim": 8, "n_layers": 1, "n_heads": 1}
    config = DistilBertConfig(**sizes, id2label=dict(enumerate(words)))
    texts = np.array(words)[CODES]

    def tokenise(batch):
        return {"input_ids": [[1 + words.index(word)] for word in batch]}

    with repeatable(0):
        made = TorchLearner(Classifier(config), inputs=tokenise, epochs=20, batch_size=16)
    trained(made, rows=texts).learner.module.save_pretrained("saved")

    def load():
        return TorchLearner(Classifier.from_pretrained("saved"), inputs=tokenise, epochs=1)

    task = Task(("a", "b", "c", "d"), seed=0)
    assert pretrained_model(Party("a", load(), (texts, texts), pool=texts), task) is None
    pretrained = pretrained_model(Party("a", load, pool=texts, trained=True), task)
    assert pretrained.predict(texts).tolist() == texts.tolist()
    state = torch.load(io.BytesIO(pretrained.dump()["learner/optimizer.pt"]))
    assert state["param_groups"][0]["lr"] == pytest.approx(5e-4)
    with pytest.raises(SetupError, match="num_labels=2"):
        trained(load, classes=2, rows=texts)


@pytest.mark.parametrize(
    ("end", "inputs"),
    [
        (partial(functional.dropout, p=0.05), None),
        (lambda logits: logits + torch.randn_like(logits), None),
        (lambda logits: logits, lambda rows: rows + np.random.normal(size=rows.shape)),
    ],
)
def test_a_net_whose_outputs_vary_is_refused_before_it_is_trained(end, inputs):
    source = learner(partial(Ends, 4, end), inputs=inputs)
    with pytest.raises(SetupError, match=r"different answers.*training=self\.training"):
        Model.build(source, Task((0, 1, 2, 3), seed=0), ROWS)


def test_a_net_may_draw_random_numbers_that_do_not_change_its_outputs():
    source = learner(partial(Ends, 4, lambda logits: logits + 0 * torch.rand([]), nn.Dropout(0.1)))
    assert_learns_and_carries_on(source)
