"""`using` and `await using`, which the Node that the corpus is compared with may lack."""

from support.javascript_guest import Run


def result(body):
    return Run(f"async function run(ctx) {{ {body} }}").finish().result


def test_a_loop_disposes_of_each_item_of_a_plain_list():
    body = """const seen = [];
    const open = (v) => ({
      async [Symbol.asyncDispose]() { seen.push(await ctx.call("echo", { v })) },
    });
    for (await using item of [open(1), open(2)]) seen.push("body");
    return seen"""
    assert result(body) == ["body", 1, "body", 2]


def test_catching_a_suppressed_error_handles_all_the_errors_in_it():
    body = """const open = (text) => ({ async [Symbol.asyncDispose]() { throw new Error(text) } });
    try {
      await using a = open("a"), b = open("b");
      throw new Error("body");
    } catch ({ error, suppressed }) {
      return [error, suppressed.error, suppressed.suppressed].map((each) => each.message);
    }"""
    assert result(body) == ["a", "b", "body"]
