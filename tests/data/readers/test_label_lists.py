import pytest

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.class_lists import read_classes
from lrx.data.labels.encoder import Labels
from tests.data.opening import THREE_CLASSES, dots, read_dots

CLASSES = ("n01440764 tench, Tinca tinca", "n02012849 crane", "n03126707 crane, tower crane")


@pytest.fixture
def read(tmp_path):
    dots(tmp_path, "img/a.png", "img/b c.png")

    def read(text, labels=THREE_CLASSES, **named):
        (tmp_path / "list.txt").write_bytes(text.encode())
        return read_dots(tmp_path / "list.txt", labels, **named)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "./img/a.png, 2\n./img/b c.png, 0\n",
        "img/a.png 2\nimg/b c.png   0",
        'file label\nimg/a.png 2\n"img/b c.png" 0',
        "\ufeffMy list;\r\n\r\nFile;Label;\r\nimg\\a.png;2,0;\r\n;;\r\nIMG\\B C.PNG;0,0;\r\n",
        "label\tpath\n2\timg/a.png\n0\timg/b c.png\n",
        ",path,width,class\n0,img/a.png,1,2\n1,img/b c.png,1,0\n",
        "Validation set,2024\nfile,label\nimg/a.png,2\nimg/b c.png,0\n",
        "Unnamed: 0,file,kind\n0,img/a.png,2\n1,img/b c.png,0\n",
        "img/a.png Tower_Crane\nimg/b c.png tench, Tinca tinca\n",
        'img/a.png,n03126707\n"img/b c.png","tench, Tinca tinca"\n',
    ],
)
def test_every_spelling_of_a_list_reads_alike(read, text):
    assert read(text, classes=CLASSES) == ([0, 1], [2, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("img/a.png,0\nimg/b c.png,3", "line 2: the label 3 is out of range"),
        ("img/a.png,0\nimg/b c.png,", "line 2: has no label"),
        ("img/a.png,0\nimg/x.png,1", "line 2 names img/x.png, which does not exist"),
        ("img/a.jgp,0\nimg/a.png,1", "line 1 .* names no image file"),
        ("img/a.png,crane", "classes 1, 2"),
        ("img/a.png,emu", "'emu' is not among the classes"),
        ("file,a,b\nimg/a.png,1,2", "--target"),
        ('file,label,note\nimg/a.png,0,"5 inch\nimg/a.png,1,x\n', "line 2 cannot be split.*quotes"),
        ("img/a.png 0.5", "--task regression"),
    ],
)
def test_mistakes_in_a_list_are_named(read, text, message):
    with pytest.raises(LrxError, match=message):
        read(text, classes=CLASSES)


def test_columns_of_labels(read):
    text = "file,a,b\nimg/a.png,1,0\nimg/b c.png,1,1"
    assert read(text, target="B")[1] == [0, 1]
    assert read(text, Labels(Task.MULTILABEL, 2))[1] == [[1, 0], [1, 1]]
    assert read("img/b c.png\nimg/a.png\n") == ([1, 0], None)
    assert read("img/a.png,unchecked", None) == ([0], None)


def test_a_target_that_the_header_lacks_is_refused(read):
    with pytest.raises(LrxError, match="no column 'label' among width"):
        read("file,width\nimg/a.png,1", target="label")
    assert read("img/a.png,1", target="label")[1] == [1]


def test_a_lone_column_of_another_name_is_pointed_out(read, caplog):
    caplog.set_level("INFO", "lrx")
    assert read("id,file\n1,img/a.png")[1] == [1]
    assert "taken from the column 'id'" in caplog.text


def test_multilabel_columns_are_matched_to_the_classes(read):
    named = {"labels": Labels(Task.MULTILABEL, 2), "classes": ("cat", "dog")}
    assert read("file,Dog,Cat\nimg/a.png,1,0", **named)[1] == [[0, 1]]
    assert read("id,file,dog,cat\n7,img/a.png,1,0", **named)[1] == [[0, 1]]
    assert read("file,cat,hound\nimg/a.png,1,0", **named)[1] == [[1, 0]]
    with pytest.raises(LrxError, match="neither the 2 classes"):
        read("file,hound,cat\nimg/a.png,1,0", **named)


def test_classes_named_by_numbers_are_names(read):
    assert read("img/a.png,1\nimg/a.png,2", classes=("1", "2", "3"))[1] == [0, 1]
    assert read("img/a.png,1.0\nimg/a.png,3.0", classes=("1", "2", "3"))[1] == [0, 2]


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
