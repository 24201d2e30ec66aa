import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curate.errors import InputError
from curate.sources.spreadsheet import guard, read_sheet
from tests.kit import spreadsheet_forms

FORMS = spreadsheet_forms(pd.DataFrame({"file_img": ["007", "NA"], "x": [3, 1200], "score": [0.5, 0.125]}))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form):
    sheet = read_sheet(FORMS[form].encode(), "f.csv", [("file_img", "x")])
    assert sheet.text("file_img").tolist() == ["007", "NA"]
    assert sheet.integers("x").tolist() == [3, 1200]
    assert sheet.numbers("score").tolist() == [0.5, 0.125]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a;x\n\nb;1.000", "line 3: x '1.000' is not a whole number"),
        (b"a,x\nb,1,5", "line 2: more cells than the header"),
        (b"a,x\nb", "line 2: x '' is empty"),
        ("a,x\né,1".encode("cp1252"), "CSV UTF-8"),
        ("a,x\nb,1".encode("utf-16"), "CSV UTF-8"),
        (b"b,1", "no header line"),
    ],
)
def test_an_ambiguous_file_gets_its_cause_named(data, message):
    with pytest.raises(InputError, match=message):
        read_sheet(data, "f.csv", [("a", "x")]).integers("x")


@given(st.text("=+-@'\",;a1é", min_size=1))
def test_guarded_text_is_no_formula_and_reads_back(name):
    guarded = guard(pd.Series([name]))
    assert guarded[0][0] not in "=+-@"
    data = pd.DataFrame({"a": guarded, "b": 1}).to_csv(index=False).encode()
    assert read_sheet(data, "f.csv", [("a", "b")]).text("a").tolist() == [name]
