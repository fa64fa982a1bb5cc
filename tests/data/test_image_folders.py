"""Images as users have them: in folders by class, or listed in a table."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    C2AL,
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    image_files,
    load,
    simulate,
)
from flower_cl.data.kinds import as_rows, open_labeled
from tests.helpers import Wire, X, Y, cli

pytestmark = pytest.mark.usefixtures("no_reports")

NAMES = np.array(["zero", "one", "two"])
DIGITS = (X[Y < 3] * 255).astype(np.uint8).reshape(-1, 8, 8)
LABELS = NAMES[Y[Y < 3]]
BRIEF = {"rounds": 1, "block": 4, "batch_size": 8, "own_batch_size": 4, "validation_share": 0}


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for number in range(120):
        part = ["north", "south", "test", "pool"][min(number // 24, 3)]
        folder = part if part == "pool" else f"{part}/{LABELS[number]}"
        image = Image.fromarray(DIGITS[number])
        if number % 5 == 0:
            image = image.resize((16, 16), Image.Resampling.NEAREST).convert("RGB")
        save(image, root / folder / f"{number:03}.png")
    return root


def test_a_folder_gives_its_images_in_order_with_their_classes_and_names_what_it_left_out():
    for name in ["cat/b.PNG", "cat/kittens/a.JPG", "dog/c.bmp", "loose.png", ".cache/d.png"]:
        save(Image.new("L", (4, 4)), f"pets/{name}")
    for name in ["cat/notes.txt", "cat/._b.PNG", "dog/Thumbs.db", ".DS_Store"]:
        Path("pets", name).write_text("no image")
    Path("pets/dog/again").symlink_to("..")

    with pytest.warns(UserWarning, match="left out 1 files") as caught:
        rows, labels = open_labeled("pets", "train")

    assert rows.ids.tolist() == ["cat/b.PNG", "cat/kittens/a.JPG", "dog/c.bmp"]
    assert labels.tolist() == ["cat", "cat", "dog"]
    assert [str(x.message).split(": ")[-1] for x in caught] == ["'cat/notes.txt'.", "'loose.png'."]


def test_every_mode_and_rotation_is_read_as_a_viewer_shows_it():
    top_is_white = np.zeros((4, 2), np.uint8)
    top_is_white[:2] = 255
    upright = Image.fromarray(top_is_white)
    exif = Image.Exif()
    exif[0x0112] = 6
    save(upright.rotate(90, expand=True), "pool/turned.png", exif=exif)
    for mode in ("1", "L", "P", "RGB", "CMYK"):
        save(upright.convert(mode), f"pool/{mode}.tif")
    clear = Image.new("RGBA", upright.size, "black")
    clear.putalpha(Image.fromarray(255 - top_is_white))
    save(clear, "pool/clear.png")
    save(Image.fromarray(np.full((4, 2), 257 * 100, np.uint16)), "deep.png")

    images = as_rows("pool", "pool").batch
    (deep,) = image_files(["deep.png"]).batch

    assert len(images) == 7
    for image in images:
        assert np.array_equal(image, upright.convert("RGB"))
    assert (np.asarray(deep) == 100).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png", "b.png"], "no folder for each class"),
        (["train/cat/a.png", "test/cat/b.png"], "Name the folder that the classes are in"),
        (["all/cat/a.png", "all/dog/b.png"], "Name the folder that the classes are in"),
        (["cat/a.heic"], "no images in it. It has only 'cat/a.heic'"),
        ([], "there is no folder 'pets'"),
    ],
)
def test_a_folder_that_holds_no_classes_is_refused(files, message):
    for name in files:
        save(Image.new("L", (4, 4)), f"pets/{name}", format="png")
    with pytest.raises(SetupError, match=message):
        open_labeled("pets", "train")


def test_all_broken_files_are_named_before_any_training(data):
    shutil.copytree(data / "pool", "pool")
    Path("pool/080.png").write_bytes(Path("pool/080.png").read_bytes()[:60])
    Path("pool/page.jpg").write_text("<html>")
    Path("site.toml").write_text(
        f'name = "a"\nstate = "state"\nmodel = "sklearn.svm:SVC"\npool = "pool"\n'
        f'train = "{data}/north"'
    )
    parties = [Party(name, GaussianNB(), data / name) for name in ("north", "south")]

    with pytest.raises(SetupError, match=r"2 can't: '080\.png', 'page\.jpg'"):
        simulate(PredictionSharing(), parties, "pool")
    assert "page.jpg" in cli("check", "site.toml").stderr


def test_a_fingerprint_follows_the_images_and_not_their_place(data):
    shutil.copytree(data / "pool", "copy")
    before = as_rows(data / "pool", "").fingerprint()
    assert as_rows("copy", "").fingerprint() == before
    shutil.copy("copy/080.png", "copy/081.png")
    assert as_rows("copy", "").fingerprint() != before


def test_nets_and_estimators_learn_from_folders_and_predict_any_form_of_them(data):
    import torch
    from torch import nn

    from flower_cl import TorchLearner

    def small(images):
        assert {image.mode for image in images} == {"RGB"}
        return torch.tensor(np.array([x.convert("L").resize((6, 6)) for x in images])) / 255

    def coloured(n_classes):
        layers = nn.Conv2d(3, 4, 3), nn.Flatten(), nn.LazyLinear(n_classes)
        return TorchLearner(nn.Sequential(*layers), epochs=30)

    own = TorchLearner(nn.Sequential(nn.Flatten(), nn.Linear(36, 3)), inputs=small, epochs=2)
    parties = [
        Party("bare", LogisticRegression(), data / "north"),
        Party("net", coloured, str(data / "south")),
        Party("own", own, data / "south"),
    ]
    strategy = PredictionSharing(**BRIEF)
    result = simulate(strategy, parties, data / "pool", test=data / "test", out="run")

    assert (result.scores.loc[["bare", "net"], "together"] > 0.8).all()
    files = sorted((data / "pool").iterdir())
    table = pd.DataFrame({"path": map(str, files)})
    forms = [files, table, image_files([x.name for x in files], data / "pool")]
    forms.append([Image.open(file).copy() for file in files])
    for name in ("bare", "net"):
        model = result.models[name]
        expected = model.predict_proba(data / "pool")
        for form in forms:
            assert np.allclose(model.predict_proba(form), expected, atol=1e-6)
    bare = load("run").models["bare"]
    assert bare.predict(files[0]).tolist() == [LABELS[72]]
    bare.export("export")
    said = joblib.load("export/model.joblib").predict_proba(DIGITS[73:75, None] / 255)
    assert np.allclose(said, bare.predict_proba(files[1:3]), atol=1e-5)
    with pytest.raises(SetupError, match="holds texts, and the pool holds images"):
        bare.predict(["a cat"])


@pytest.mark.parametrize("kind", [LabelSharing, C2AL])
def test_labels_are_bought_by_file_name(data, kind):
    def oracle(ids):
        return [LABELS[int(name[:3])] for name in ids]

    parties = [
        Party(name, GaussianNB(), data / name, ensemble=LogisticRegression())
        for name in ("north", "south")
    ]
    strategy = kind(oracle=oracle, budget=20, batch_size=20)
    result = simulate(strategy, parties, data / "pool", test=data / "test")
    assert (result.scores["together"] > 0.8).all()


def test_a_table_of_paths_gives_what_its_folder_does(data):
    shutil.copytree(data, "data")
    files = sorted(Path("data/north").glob("*/*"))
    listed = {"Photo": [f"north\\{x.parent.name}\\{x.name}" for x in files]}
    pd.DataFrame(listed | {"kind": [x.parent.name for x in files]}).to_csv(
        "data/north.csv", index=False
    )
    party = '[[party]]\nname = "{}"\ntrain = "data/{}"\nmodel = "sklearn.naive_bayes:GaussianNB"\n'
    Path("scenario.toml").write_text(
        '[strategy]\nrounds = 0\n[data]\npool = "data/pool"\nimage_column = "photo"\n'
        'target = "kind"\n' + party.format("a", "north") + party.format("b", "north.csv")
    )

    assert "24 train, 48 pool" in cli("check", "scenario.toml").stdout
    assert cli("run", "scenario.toml", "--out", "run").exit_code == 0
    by_folder, by_table = (cli("predict", "run", "data/pool", "--party", x).stdout for x in "ab")
    assert by_folder == by_table
    assert by_folder.splitlines()[1].startswith(f"072.png,{LABELS[72]},")
    assert len(cli("predict", "run", "data/north.csv", "--party", "a").stdout.splitlines()) == 25

    files[0].unlink()
    assert "1 of 24 images are not there" in cli("check", "scenario.toml").stderr


def test_sites_that_are_built_anew_for_each_message_sum_their_predictions_about_images(data):
    models = {"north": LogisticRegression(), "south": GaussianNB(), "east": GaussianNB()}
    shared = {"pool": data / "pool", "test": data / "test"}
    parties = [
        Party(name, model, data / ("north" if name == "north" else "south"), **shared)
        for name, model in models.items()
    ]
    strategy = PredictionSharing(**BRIEF, parties=list(models), exchange="summed", out="run")
    Wire(parties, folder="run/parties").start(strategy)
    in_memory = simulate(strategy, parties, out="other", workers=1)
    pd.testing.assert_frame_equal(load("run").scores, in_memory.scores)
