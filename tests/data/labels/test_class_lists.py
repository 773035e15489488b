import pytest

from lrx.core.errors import LrxError
from lrx.data.labels.class_lists import read_classes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\ufeffcat\r\n\r\nbig\xa0dog \r\némeu\r\n"),
        ("c.txt", "1: big dog\n0: cat\n2: émeu"),
        ("c.txt", "1 cat\n2 big dog\n3 émeu"),
        ("c.csv", 'id,name\n0,cat\n1,"big dog"\n2,émeu'),
        ("c.txt", "1) cat\n2) big dog\n3) émeu"),
        ("c.txt", "0 - cat\n1 - big dog\n2 - émeu"),
        ("c.csv", "id,name\n0.0,cat\n1.0,big dog\n2.0,émeu"),
        ("c.csv", "cat;0\nbig dog;1\némeu;2"),
        ("c.txt", "{0: 'cat',\n 1: 'big dog',\n 2: 'émeu'}"),
        ("c.json", '["cat", "big dog", "émeu"]'),
        ("c.json", '{"émeu": 2, "cat": 0, "big dog": 1}'),
        ("c.json", '{"id2label": {"0": "cat", "1": ["big", "dog"], "2": "émeu"}}'),
    ],
)
def test_every_spelling_of_a_class_list_reads_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name).names == ("cat", "big dog", "émeu")


@pytest.mark.parametrize("text", ["0,1\n1,2\n2,3", "1,0\n2,1\n3,2", "{0: 1, 1: 2, 2: 3}", '{"1": 0, "2": 1, "3": 2}'])
def test_names_that_are_numbers_are_told_from_indices(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    assert read_classes(tmp_path / "c.txt").names == ("1", "2", "3")


def test_numbers_that_tell_classes_apart_stay_in_their_names(tmp_path):
    (tmp_path / "c.txt").write_text("1 star\n2 stars\n3 stars")
    assert read_classes(tmp_path / "c.txt").names == ("1 star", "2 stars", "3 stars")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0 a\n1 b\n3 c", "2 comes next"),
        ("é".encode("utf-16")[:-1], "UTF-8"),
        (b" \n", "no classes"),
        (b"0,1\n1,2\n2,0", "either column"),
        (b"{0: 'a', 1: None}", "expected a list"),
    ],
)
def test_mistakes_in_a_class_list_are_named(tmp_path, content, message):
    (tmp_path / "c.txt").write_bytes(content)
    with pytest.raises(LrxError, match=message):
        read_classes(tmp_path / "c.txt")


@pytest.mark.parametrize(
    "text",
    [
        "Animal classes:\n\ndog\nsea bird\ncat",
        "Animals\n\ndog\nsea bird\ncat",
        "3 classes\n0 dog\n1 sea bird\n2 cat",
        "My labels,,\n,,\nname\ndog\nsea bird\ncat",
        "class_name\ndog\nsea bird\ncat",
        "0\ndog\nsea bird\ncat",
        ",0\n0,dog\n1,sea bird\n2,cat",
        '"x"\n"1" "dog"\n"2" "sea bird"\n"3" "cat"',
        '"","x"\n"1","dog"\n"2","sea bird"\n"3","cat"',
        '"id" "name"\n"1" 2 "cat"\n"2" 0 "dog"\n"3" 1 "sea bird"',
        ",id,name\n0,2,cat\n1,0,dog\n2,1,sea bird",
        "0,dog,412\n1,sea bird,97\n2,cat,230",
        "sea bird;1;9,5\ncat;2;2,5\ndog;0;4,0",
        "0\tpet\tdog\n1\twild\tsea bird\n2\tpet\tcat",
        "Zoo\nindex,mid,display_name\n0,/m/1,dog\n1,/m/2,sea bird\n2,/m/3,cat",
        "name,count\ndog,412\nsea bird,97\ncat,230",
        "name,colour\ndog,brown\nsea bird,white\ncat,black",
    ],
)
def test_a_class_list_gives_only_its_names(tmp_path, text):
    (tmp_path / "c.csv").write_text(text, encoding="utf-16")
    assert read_classes(tmp_path / "c.csv").names == ("dog", "sea bird", "cat")


@pytest.mark.parametrize(
    "names",
    [
        ("first class", "second class", "third class"),
        ("name", "address", "phone"),
        ("class_0", "class_1", "class_2", "other"),
        ("tench, Tinca tinca", "goldfish, Carassius auratus", "shark, man-eater"),
        ("label, tag", "cat, feline", "dog, hound"),
        ("cat", "label, tag", "dog, hound", "emu"),
        ("cat, feline", "dog", "class, category", "emu"),
        ("cat,feline", "label,tag", "dog,hound"),
        ("cat, feline", "dog, hound", "name, title"),
        ("Boeing 707 320", "Boeing 727 200", "Boeing 737 300"),
        ("0", "1", "2"),
        ("class 0", "class 1", "class 2"),
        ("Class A", "Class B", "Class C"),
        ("Boeing 707", "Airbus 320", "Fokker 100"),
    ],
)
def test_names_are_not_taken_for_titles_or_columns(tmp_path, names):
    (tmp_path / "c.txt").write_text("\n".join(names))
    assert read_classes(tmp_path / "c.txt").names == names


@pytest.mark.parametrize(
    "text",
    [
        "My own results\n\ncat 1\ndog 0",
        "cat 1\ndog 0",
        "cat 1 9\ndog 0 4",
        "1 cat 9\n0 dog 4",
        "id name n\n1 cat 9\n0 dog 4",
    ],
)
def test_columns_of_a_class_list_between_spaces(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    assert read_classes(tmp_path / "c.txt").names == ("dog", "cat")


@pytest.mark.parametrize("text", ["0,dog,2\n1,bird,0\n2,cat,1", "7,dog,412\n3,bird,97\n9,cat,230"])
def test_a_class_list_without_one_clear_index_is_refused(tmp_path, text):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(LrxError, match="column"):
        read_classes(tmp_path / "c.csv")


@pytest.mark.parametrize(
    "text",
    [
        'id,name\n0,"sea\nbird"\n1,cat',
        'id,name,note\n0,sea bird,"two\nlines"\n1,cat,',
        "| id | name |\n|---|---|\n| 0 | sea bird |\n| 1 | cat |",
        "My own results\n\n0 sea bird\n1 cat",
        "2024\nid,name\n0,sea bird\n1,cat",
    ],
)
def test_line_breaks_and_rules_in_a_class_table_are_no_names(tmp_path, text):
    (tmp_path / "c.csv").write_text(text)
    assert read_classes(tmp_path / "c.csv").names == ("sea bird", "cat")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('dog\n"sea\nbird"\ncat', "line 2 opens a quote"),
        ('0,"sea\nbird"\n1,cat', "line 1 opens a quote"),
        ("id,name\n", "no classes"),
        ('""\n""', "no classes"),
        ("[]", "no classes"),
        ("id,name\n0,\n1,", "no column gives every class a name"),
        ("id,count\n0,5\n1,7", "no column gives every class a name"),
        ("0,412,3\n1,97,4", "no column gives every class a name"),
    ],
)
def test_a_class_list_without_whole_names_is_refused(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(LrxError, match=message):
        read_classes(tmp_path / "c.csv")


def test_an_inch_mark_opens_no_quote(tmp_path):
    (tmp_path / "c.txt").write_text('12" ruler\nnail 5"\nbolt')
    assert read_classes(tmp_path / "c.txt").names == ('12" ruler', 'nail 5"', "bolt")
