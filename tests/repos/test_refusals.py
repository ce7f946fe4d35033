"""A push that the server's rules refuse, told apart from one that fails for the moment."""

import pytest
from support.repos import edit
from support.runs import failure

from ripresa.repos.errors import GitError, PushRefused
from ripresa.repos.remote import _is_refusal

WORK = {"branch": "work"}


def test_a_protected_base_is_tried_once_and_the_error_names_the_way(world, shop, rt, integrate):
    shop.commit("work", {"a": ""})
    tries = world.folder / "tries"
    shop.hook("pre-receive", f"echo >> {tries}; echo Changes must come by pull request; exit 1")
    error = failure(rt, integrate, WORK)
    assert (error.type, error.data, tries.read_text()) == ("PushRefused", {"branch": "main"}, "\n")
    assert "must come by pull request" in error.message
    assert 'land = "pull_request" in [repos.shop]' in error.message


def test_a_server_that_takes_no_refs_of_ours_is_quoted(world, shop):
    shop.git("config", "receive.hideRefs", "refs/ripresa")
    with pytest.raises(PushRefused, match=r"(?s)push to work\..*refs/ripresa/.*hidden ref"):
        edit(world.repository, "work", {"a": ""})


def test_a_ref_that_is_locked_is_an_outage(world, shop):
    (shop.path / "refs/heads/work.lock").touch()
    with pytest.raises(GitError, match=r"work\.lock"):
        edit(world.repository, "work", {"a": ""})


@pytest.mark.parametrize(
    ("reason", "is_refusal"),
    [
        ("protected branch hook declined", True),
        ("push declined due to repository rule violations", True),
        ("prohibited by Gerrit: not permitted: update", True),
        ("TF402455: Pushes to this branch are not permitted", True),
        ("Internal Server Error", False),
        ("cannot lock ref 'refs/heads/main': is at 1 but expected 2", False),
    ],
)
def test_the_words_of_hosted_servers(reason, is_refusal):
    assert _is_refusal(f"To x\n ! [remote rejected] 1a -> main ({reason})\nerror") == is_refusal


@pytest.mark.parametrize(("status", "is_refusal"), [(403, True), (429, False), (503, False)])
def test_a_status_over_http(status, is_refusal):
    assert _is_refusal(f"fatal: The requested URL returned error: {status}") == is_refusal
