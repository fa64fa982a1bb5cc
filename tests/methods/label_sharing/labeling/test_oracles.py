from pathlib import Path

import pytest

from flower_cl.data.tables.files import Roles
from flower_cl.methods.label_sharing.labeling.oracles import read_labels


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("field,soil\n007,clay\n", Roles()),
        ("soil,ID\nclay,007\n", Roles()),
        ("soil,field\nclay,007\n", Roles(id="field")),
        ("soil,field\nclay,007\n", Roles(target="Soil")),
        ("field,soil\n007,clay\n", Roles(id="field")),
        ("field,soil\n007,clay\n", Roles(target="soil")),
    ],
)
def test_a_file_of_two_columns_gives_labels_by_id(text, roles):
    Path("known.csv").write_text(text)
    assert read_labels(Path("known.csv"), roles).to_dict() == {"007": "clay"}
