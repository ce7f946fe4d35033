"""An agent's branch: which may be written, and that one step makes one commit."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.repos import GitRepo, edit, origin

from ripresa.repos import errors
from ripresa.repos.guard import Guard
from ripresa.repos.mirror import File, Match, Stamp
from ripresa.repos.settings import Repo

CHANGES = {"a.txt": File(b"a\n")}


def test_a_new_branch_is_one_commit_on_the_base(world, shop):
    base = shop.tip()
    result = edit(world.repository, "fix/é", {"docs/é t.md": "x", "README.md": None})
    assert (result.sha, result.changed) == (shop.tip("fix/é"), True)
    assert shop.git("rev-parse", "fix/é^") == base == shop.tip()
    assert shop.files("fix/é") == ["docs/é t.md"]
    assert world.repository.mirror.folder.parent.stat().st_mode & 0o777 == 0o700


def test_an_edit_that_changes_nothing_makes_no_commit(world, shop):
    for _ in range(2):
        result = edit(world.repository, "same", {"README.md": "shop\n"})
        assert (result.sha, result.changed) == (shop.tip(), False)
    assert edit(world.repository, "same", CHANGES).changed


def test_recovery_finds_the_commit_in_the_repo_and_makes_no_second(world, shop):
    start, stamp = world.repository.start("work"), Stamp("Add a", "step", 1.0)
    first = world.repository.publish(start, CHANGES, Guard(), stamp)
    later = edit(world.repository, "work", {"b.txt": "b"})
    shutil.rmtree(world.repos.cache)
    other_answer = {"a.txt": File(b"a model answers differently the second time")}
    assert world.repository.publish(start, other_answer, Guard(), stamp) == first
    assert shop.tip("work") == later.sha


def test_of_racing_writers_one_wins_and_none_is_overwritten(world, shop):
    start = world.repository.start("work")
    shutil.rmtree(world.repos.cache)

    def publish(name):
        try:
            return world.repository.publish(start, {name: File(b"")}, Guard(), Stamp("", name, 1))
        except errors.BranchMoved:
            return None

    with ThreadPoolExecutor() as pool:
        winners = list(filter(None, pool.map(publish, "abcd")))
    assert [each.sha for each in winners] == [shop.tip("work")]


@pytest.mark.parametrize(
    "branch",
    [
        "main",
        "Main",
        "refs/heads/main",
        "HEAD",
        "--force",
        "-x",
        "+x",
        "a:main",
        "a..b",
        "a b",
        "a\nb",
        "a*",
        "x.lock",
        "a/.b",
        "a/",
        "@{-1}",
        "main^",
    ],
)
def test_the_base_and_names_that_git_could_misread_are_refused(world, branch):
    world.configure(writable_branches=["*"])
    with pytest.raises(errors.BranchRefused):
        world.repository.start(branch)


def test_the_base_under_another_name_for_the_repo_is_refused(world, shop):
    world.repos.by_name["stable"] = Repo(path=f"file://{shop.path}", base="release")
    with pytest.raises(errors.BranchRefused, match="is the base"):
        world.repository.start("release")


def test_a_persons_branch_is_written_only_while_the_config_allows_it(world, shop):
    shop.commit("ada/work", {"b.txt": "b"})
    world.configure(writable_branches=["ada/*"])
    edit(world.repository, "ada/work", CHANGES)
    assert shop.files("ada/work") == ["README.md", "a.txt", "b.txt"]
    world.configure()
    with pytest.raises(errors.BranchRefused, match=r"writable_branches in \[repos.shop\]"):
        world.repository.start("ada/work")


def test_a_branch_stays_ours_when_a_person_adds_to_it_but_not_when_they_reuse_its_name(world, shop):
    edit(world.repository, "work", CHANGES)
    shop.commit("work", {"b.txt": "b"})
    landed = edit(world.repository, "work", {"c.txt": "c"}).sha
    for base in (shop.tip(), landed):
        shop.git("update-ref", "refs/heads/main", base)
        shop.commit("work", {"theirs": ""}, start="main")
        with pytest.raises(errors.BranchRefused):
            world.repository.start("work")


def test_catching_up_shows_the_conflict_and_publishes_only_its_resolution(world, shop):
    repository = world.repository
    tip = edit(repository, "work", {"README.md": "ours\n"}).sha
    base = shop.commit("main", {"README.md": "theirs\n", "locked.txt": "x"})
    start = repository.start("work", catch_up=True)
    assert start.conflicts == ["README.md"]
    assert repository.mirror.search(repository.workspace(start), "<<<<<<<")[0].file == "README.md"
    with pytest.raises(errors.MergeConflict, match="markers remain"):
        edit(repository, "work", CHANGES, catch_up=True)
    edit(repository, "work", {"README.md": "both\n"}, catch_up=True, allowed=["README.md"])
    assert shop.git("log", "-1", "--format=%P", "work").split() == [tip, base]


def test_files_are_read_searched_and_compared_at_a_commit(world, shop):
    shop.commit("work", {"é/[a].txt": "one\r\n-two\r\n", ".gitattributes": "* -diff\n"})
    shop.commit("main", {"later.txt": "-two"})
    mirror, (base, tip) = world.repository.mirror, world.repository.tips("work")
    assert mirror.blob(mirror.files(tip)["é/[a].txt"].id) == b"one\r\n-two\r\n"
    assert mirror.search(tip, "-two") == [Match("é/[a].txt", 2, "-two")]
    diff = mirror.diff(mirror.fork_point(base, tip), tip)
    assert "+-two" in diff and "later.txt" not in diff


def test_a_repo_with_sha256_ids_works(world, tmp_path):
    (tmp_path / "new").mkdir()
    shop = GitRepo(tmp_path / "new").create(None, "--object-format=sha256")
    world.configure(path=str(shop.path))
    assert edit(world.repository, "work", CHANGES).sha == shop.tip("work")


def test_the_users_git_setup_runs_nothing_and_changes_no_commit(world, shop, tmp_path, monkeypatch):
    shop.hook("reference-transaction", f"touch {tmp_path}/ran")
    hooks = (shop.path / "hooks").rename(tmp_path / "hooks")
    config = f"[core]\nhooksPath={hooks}\nautocrlf=true\n[commit]\ngpgSign=true\n[user]\nname=X\n"
    (tmp_path / ".gitconfig").write_text(config)

    def publish(branch):
        start, guard = world.repository.start(branch), world.repository.guard(origin())
        return world.repository.publish(start, {"a": File(b"\r\n")}, guard, Stamp("", "s", 1)).sha

    plain = publish("plain")
    shop.git("update-ref", "-d", "refs/heads/plain")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(shop.clone / ".git"))
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Other")
    assert publish("odd") == plain and not (tmp_path / "ran").exists()
