"""Label files as people save them, and finding a class by its name or index."""

# ruff: noqa: RUF001

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camboard import InputError
from camboard.data.imagenet import imagenet_labels
from camboard.data.label_files import parse_labels
from camboard.data.labels import Labels

NAMES = ("cat", "café au lait", "dog")
FILES = {
    "plain.txt": "cat\ncafé au lait\ndog\n",
    "spaced.txt": "\n cat \r\n\r\ncafé\u00a0au lait\r\ndog\t\r\n\r\n",
    "numbered.txt": "0 cat\n1 café au lait\n2 dog",
    "from one.txt": "1. cat\n2. café au lait\n3. dog",
    "python.txt": "{0: 'cat',\n 1: 'café au lait',\n 2: 'dog'}",
    "wordnet.txt": "n02123045 cat\nn07920052 café au lait\nn02084071 dog",
    "one line.txt": "cat, café au lait, dog",
    "tabs.txt": "id\tname\n2\tdog\n0\tcat\n1\tcafé au lait",
    "column.csv": "label\ncat\ncafé au lait\ndog",
    "shuffled.csv": "name,index\ndog,2\ncat,0\ncafé au lait,1",
    "excel.csv": 'sep=;\nMy classes;\n;\nID;Class name\n0;"cat"\n1;café au lait\n2;dog\n;\n',
    "pandas.csv": ",0\n0,cat\n1,café au lait\n2,dog",
    "counts.csv": "class,images\ncat,120\ncafé au lait,7\ndog,80",
    "other language.csv": "Nummer;Klasse\n0;cat\n1;café au lait\n2;dog",
    "label is the index.csv": "label,name\n1,café au lait\n0,cat\n2,dog",
    "name first.txt": "dog,2\ncat,0\ncafé au lait,1",
    "quoted.txt": '# pets\n"dog","2",\n"cat","0",\n"café au lait","1",\n,,',
    "class n.txt": "Class 2: dog\nClass 0: cat\nClass 1: café au lait",
    "brackets.txt": "dog (2)\ncat (0)\ncafé au lait (1)",
    "arrows.txt": "dog -> 2\ncat -> 0\ncafé au lait -> 1",
    "bullets.txt": "- cat\n- café au lait\n- dog",
    "items.txt": "'cat',\n'café au lait',\n'dog'",
    "dict items.txt": '2: "dog",\n0: "cat",\n1: "café au lait",',
    "keys.txt": "dict_keys(['cat', 'café au lait', 'dog'])",
    "small counts.csv": "class,count\ncat,3\ncafé au lait,1\ndog,2",
    "name and colon.txt": "dog: 2\ncat: 0\ncafé au lait: 1",
    "dashes.txt": "0 - cat\n1 - café au lait\n2 - dog",
    "printed list.txt": "['cat', 'café au lait', 'dog']",
    "printed dict.txt": "{'cat': 0, 'dog': 2, 'café au lait': 1}",
    "assigned.py": 'classes = ("cat",\n    "café au lait", "dog")',
    "yolo.yaml": "path: ../pets  # root\nnc: 3\nnames:\n  0: cat\n  1: café au lait\n  2: dog",
    "yolo as text.txt": "train: images/train\nnames: [cat, café au lait, dog]",
    "list.json": json.dumps(NAMES),
    "by index.json": json.dumps({"2": "dog", "0": "cat", "1": "café au lait"}),
    "by name.json": json.dumps({"dog": 2, "cat": 0, "café au lait": 1}),
    "keras.json": json.dumps({str(at): [f"n0{at}", name] for at, name in enumerate(NAMES)}),
    "config.json": json.dumps({"depth": 3, "id2label": dict(enumerate(NAMES))}),
    "records.json": json.dumps([{"id": at, "name": name} for at, name in enumerate(NAMES)][::-1]),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_every_form_and_encoding_gives_the_same_names(name, encoding):
    assert parse_labels(FILES[name].encode(encoding), name) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("猫", "狗"),
        ("榜戴藩绰", "café au lait", "big dog"),
        ("tench, Tinca tinca", "goldfish, Carassius auratus"),
        ("3", "1", "2"),
        ("10 euro", "20 euro"),
        ("1 finger", "2 fingers", "3 fingers"),
        ("label", "logo"),
    ],
)
def test_a_text_file_keeps_names_as_they_are(names):
    assert parse_labels("\n".join(names).encode(), "labels.txt") == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "no names"),
        ("a.txt", "0 cat\n2 dog\n3 fox", "no gap"),
        ("a.txt", "1. ant\n10. jay\n2. bee", "sorted as text"),
        ("a.yaml", "train: images\nnc: 3", "not a class index"),
        ("a.txt", "['cat', 'dog'", "line 1"),
        ("a.csv", "0,cat\n2,dog", "no gap"),
        ("a.csv", "0,cat\n0,dog", "no gap or repeat"),
        ("a.csv", "index,name", "no names"),
        ("a.csv", "index,name\n0,\n1,", "no names"),
        ("a.csv", "0,cat\n1,", "class 1 has no name"),
        ("a.csv", "0,cat,Katze\n1,dog,Hund", "several columns"),
        ("a.json", '{"0": "cat", "0": "dog"}', "twice"),
        ("a.json", '["cat", null]', "null is not a class name"),
        ("a.json", '["cat"', "line 1"),
        ("a.txt", "PK\x03\x04\0\0\0", "not a text"),
    ],
)
def test_unclear_files_are_refused(name, text, message):
    with pytest.raises(InputError, match=message):
        parse_labels(text.encode(), name)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("gbk", text) for text in ("猫\n狗", "0 飞机\n1 汽车", "A类\nB类", "T恤\njeans")),
        *(("shift_jis", text) for text in ("猫\n犬", "ネコ\nイヌ", "馬\n男", "0,ねこ\n1,いぬ")),
        *(("cp1251", text) for text in ("кошка\nсобака", "а\nб", "cat\nёж", '["кот", "пёс"]')),
        ("big5", "貓\n狗"),
        ("euc_kr", "고양이\n개"),
        ("cp1253", "γάτα\nσκύλος"),
        *(("cp1250", text) for text in ("żółw\nwąż", "kočka\npes", "medvěd\nvlk", "pisică\ncâine")),
        *(("iso2022_jp", text) for text in ("猫\n犬",)),
        ("cp1254", "kuş\nbalık"),
        ("mac_roman", "café\nKäse"),
        ("cp850", "café\nKäse"),
    ],
)
def test_another_encoding_is_never_read_as_garbled_names(encoding, text):
    with pytest.raises(InputError, match=r"encoding cannot be told\. Save it as UTF-8"):
        parse_labels(text.encode(encoding), "labels.txt")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_western_names_are_read_from_windows_files(encoding):
    names = ("sac à dos", "Größe", "Äpfel", "maçã", "AÇÃO", "piña", "blåbær", "œuf", "l\u2019été", "45° – left", "5 €")
    assert parse_labels("\r\n".join(names).encode(encoding), "labels.txt") == names


def test_yaml_keeps_names_that_look_like_other_values():
    assert parse_labels(b"names: [no, yes, 007, null]", "data.yaml") == ("no", "yes", "007", "null")


def test_a_class_by_name_synonym_or_index():
    labels = imagenet_labels()
    assert [labels.index(wanted) for wanted in ("tabby", "Tabby_Cat", "281", 281, "egyptian cat")] == [281] * 4 + [285]
    for wanted, message in (
        ("crane", "134.*517"),
        ("expresso", "Did you mean 'espresso'"),
        (1000, "0 to 999"),
        (-1, "0 to"),
    ):
        with pytest.raises(InputError, match=message):
            labels.index(wanted)


def test_a_number_that_is_both_a_label_and_an_index_is_asked_about():
    labels = Labels(("1", "10", "2"), "given")
    assert [labels.index(wanted) for wanted in (2, "10", "label:2", "index:1")] == [2, 1, 2, 1]
    with pytest.raises(InputError, match="index:1 or label:1"):
        labels.index("1")


@given(
    st.lists(
        st.from_regex(r"[a-zé]{2,6}( [a-z]{3})?", fullmatch=True).map("c{}".format), min_size=3, max_size=6, unique=True
    )
)
def test_labels_come_back_in_order_from_every_form(names):
    forms = {
        "a.txt": "\r\n".join(names),
        "b.txt": repr(dict(enumerate(names))),
        "a.json": json.dumps({name: at for at, name in reversed(list(enumerate(names)))}),
        "a.yaml": "names:\n" + "".join(f"  {at}: {name}\n" for at, name in enumerate(names)),
        "a.csv": "index,name\n" + "".join(f"{at},{name}\n" for at, name in enumerate(names)),
    }
    for file, text in forms.items():
        assert parse_labels(text.encode("utf-8-sig"), file) == tuple(names)


def test_a_letter_before_one_japanese_sign_is_not_read_as_french():
    with pytest.raises(InputError, match="encoding cannot be told"):
        parse_labels("A型\nB型".encode("shift_jis"), "labels.txt")
    assert parse_labels("œuf\n5µm".encode("cp1252"), "labels.txt") == ("œuf", "5µm")
