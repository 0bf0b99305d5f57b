"""Label files, parameter files and tables of formants."""

import csv
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hdm_ppl.io.formants import read_formants
from hdm_ppl.speech import read_audio, read_labels, read_parameters, read_tiers, write_labels
from hdm_ppl.speech.phones import is_vowel, phone_of

AWKWARD = ["@", "=n", "<sil>", "ʃ", 'a"b', "'a", "'=b", "two words", "NA", "-", "x;y", "1", "r\\", "#"]
FORMATS = {"a.TextGrid": None, "a.lab": None, "b.lab": "htk", "a.PHN": None, "a.csv": None}


def spoken(tier):
    return [(round(start, 6), round(end, 6), label) for start, end, label in tier if label]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_labels_survive_every_format(name, seed, tmp_path):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.integers(1, 200, 2 * len(AWKWARD))).reshape(-1, 2) / 1000
    edges[1::2, 0] = edges[::2, 1]  # some touch, and some leave a gap
    tier = [(*times, str(label)) for times, label in zip(edges, rng.permutation(AWKWARD), strict=True)]
    write_labels(tmp_path / name, tier, FORMATS[name])
    assert spoken(read_labels(tmp_path / name)) == spoken(tier)


@pytest.mark.parametrize("name", ["a.TextGrid", "a.csv"])
def test_several_tiers(name, tmp_path):
    tiers = {"words": [(-0.5, 1, "two\nlines")], "phones": [(5e-05, 1, "aa")], "tones": [(0.5, 0.5, "H*")]}
    write_labels(path := tmp_path / name, tiers)
    assert {name: spoken(tier) for name, tier in read_tiers(path).items()} == tiers
    assert spoken(read_labels(path)) == tiers["phones"]
    with pytest.raises(ValueError, match="no tier 'x'; choose the tier from 'words', 'phones', 'tones'"):
        read_labels(path, "x")


def test_a_spreadsheet_runs_no_label(tmp_path):
    write_labels(path := tmp_path / "a.csv", [(n, n + 1, label) for n, label in enumerate(AWKWARD)])
    with path.open(encoding="utf-8") as file:
        assert not [row for row in csv.reader(file) if row[2][0] in "=+-@"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeffSession 1\r\n\r\nLabel;Start (s);End (s)\r\naa;0;0,25\r\n;;\r\niy;0,25;0,5\r\n"),
        ("a.csv", "tmin\ttext\ttmax\nms\t\tms\n250\tiy\t500\n0\taa\t250\n"),
        ("a.lab", "separator ;\nnfields 2\n#\n 0.25 121 aa ; stressed\n 0.5 121 iy\n"),
        ("a.lab", "0 2500000 aa -312.5 word\n2500000 5000000 iy -200.1\n.\n"),
        ("a.txt", "0\t0.25\taa\n0.25\t0.5\tiy\n"),
        ("a.phn", "0 4000 aa\r\n4000 8000 iy\r\n"),
        (
            "a.TextGrid",
            '"ooTextFile" "TextGrid" 0 1 <exists> 1 ! 2\n"IntervalTier" "" 0 1 2 0 2.5e-1 "aa" .25 .5 "iy"',
        ),
    ],
)
def test_files_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == [(0, 0.25, "aa"), (0.25, 0.5, "iy")]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.lab", b"0 4000 aa\n4000 8000 iy\n", "too small for HTK"),
        ("a.lab", b"the words of a sentence\n", "line 1 has 'the' where a time should be"),
        ("a.lab", b"#\n0.5 121 aa\n0.2 121 iy\n", "'iy' needs a start and then an end"),
        ("a.lab", b"0 0.5 aa\n0.3 0.6 iy\n", "before 'aa' ends"),
        ("a.lab", b"0 0.5 \xe6\n", "not UTF-8"),
        ("a.csv", b"start,end,label\n#REF!,1,aa\n", "line 2, column start"),
        ("a.csv", b"start,label\n0,aa\n", "needs a header line"),
        (
            "a.TextGrid",
            b'"ooTextFile" "TextGrid" 0 1 <exists> 1 "IntervalTier" "a" 0 1 2 0 1 "aa"',
            "cut off",
        ),
    ],
)
def test_bad_files_are_named_with_the_cause(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_tiers(tmp_path / name)


def test_other_tools_files(data_folder):
    folder = data_folder / "formats"
    grids = {path.name: read_tiers(path) for path in folder.glob("*/*.TextGrid") if path.stem != "ipa"}
    assert len(grids) == 17
    assert grids["mary.TextGrid"] == grids["mary_longfile.TextGrid"]
    assert grids["empty_tier.long.TextGrid"] == grids["empty_tier.short.TextGrid"]
    assert grids["quotes.TextGrid"]["interval"][0].label == '"a\'b\'c"d e"'
    assert [one.label for one in grids["multiline.short.TextGrid"]["multiline"][1:5]] == [
        "a",
        "b\n",
        "c\n",
        '"',
    ]
    with pytest.raises(ValueError, match="line 78"):  # as Praat does
        read_tiers(folder / "audiolabel/ipa.TextGrid")
    assert read_labels(folder / "est/kdt_001.il")[1] == (0.403097, 0.870842, "c")
    phones, states = (read_labels(folder / f"htk_hts/arctic_a0009_{kind}.lab") for kind in ("phone", "state"))
    assert [phone_of(one.label) for one in phones[:4]] == ["sil", "hh", "iy", "t"]
    assert [(one.start, phone_of(one.label)) for one in states[::5]] == [
        (a, phone_of(c)) for a, _, c in phones
    ]
    assert read_labels(data_folder / "mocha/fsew0_001.lab")[0] == (0, 0.25, "sil")
    assert read_parameters(folder / "est/ch_track.htk").values.shape == (200, 13)
    track = read_parameters(folder / "est/ru_0001.mcep")
    assert (track.values.shape, track.channels[0]) == ((1867, 12), "melcep_1")
    assert (np.diff(track.times) > 0).all()
    assert [len(read_audio(path)) for path in sorted(folder.glob("est/*.wav"))] == [2 * 16146, 56273]


def test_the_vtr_format(tmp_path):
    values = np.arange(1, 25).reshape(3, 8) / 10
    data = struct.pack(">iihh", 3, 10000, 32, 9) + values.astype(">f4").tobytes()
    (tmp_path / "a.fb").write_bytes(data)
    table = read_formants(tmp_path / "a.fb")
    assert_allclose(table.times, [0, 0.01, 0.02])
    assert_allclose([table.columns["F2"], table.columns["B1"]], 1000 * values.T[[1, 4]], rtol=1e-6)
    (tmp_path / "a.fb").write_bytes(data[:-4])
    with pytest.raises(ValueError, match="cut off"):
        read_formants(tmp_path / "a.fb")


def test_a_table_of_formants_from_praat(tmp_path):
    (tmp_path / "a.csv").write_text(
        "time(s),nformants,F1(Hz),F2 (kHz)\n0.1,2,500,1.5\n0.2,1,0,--undefined--\n"
    )
    assert_allclose(list(read_formants(tmp_path / "a.csv").columns.values()), [[500, np.nan], [1500, np.nan]])
    (tmp_path / "a.csv").write_text("time,F1\n0.1,0.5\n")
    with pytest.raises(ValueError, match="F1 is too small for Hz"):
        read_formants(tmp_path / "a.csv")


def test_phone_sets():
    labels = "AA1", "AH0", "iː", "ʃ", "tʰ", "h#", "bcl", "k-ae+t", "ax-h", "ɛ̃", "eɪ", "", "breath"
    phones = "aa", "ax", "iy", "sh", "t", "sil", "b", "ae", "ax", "eh", "ey", "sil", None
    assert tuple(map(phone_of, labels)) == phones
    assert list(filter(is_vowel, ["OY1", "ø", "@@", "y", "n", "", "sil"])) == ["OY1", "ø", "@@"]
