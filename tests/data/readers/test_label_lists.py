import pytest

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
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
        ("img/a.png,crane\nimg/b,crane\nimg/a.png,crane", "line 2 .* names no image file"),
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
