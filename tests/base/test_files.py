import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicelab.base.errors import LabError
from devicelab.base.files import MIB, decode, read_bytes, read_text

WORDS = "A log starts with plain words. " * 40


@given(st.text(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    text = WORDS + text.replace("\0", "")
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_plain_words_are_read_from_utf_16_that_has_lost_its_mark(encoding):
    assert decode(WORDS.encode(encoding)) == WORDS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cut_character_spoils_nothing_else(encoding):
    assert decode("café 50% █".encode(encoding)[:-1]) == "café 50% \ufffd"


def test_a_byte_of_a_code_page_is_marked_and_not_guessed():
    assert decode("café, ".encode() + "René: out of memory".encode("cp1252")) == "café, Ren\ufffd: out of memory"


def test_a_file_is_read_as_bytes_or_as_text(tmp_path):
    data = "café".encode("utf-16")
    (tmp_path / "job.log").write_bytes(data)
    assert read_bytes(tmp_path / "job.log", max_mib=1) == data
    assert read_text(tmp_path / "job.log", max_mib=1) == "café"


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "large.log").write_bytes(bytes(MIB + 1))
    with pytest.raises(LabError, match="larger than the limit of 1 MiB"):
        read_text(tmp_path / "large.log", max_mib=1)
