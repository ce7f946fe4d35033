// Make a thumbnail of each photo in an album, four at a time. A bad file spoils no other.

export async function run(ctx) {
  const paths = await ctx.call("album.list", { album: ctx.params.album });
  const made = [];
  const failed = {};

  async function resize(path) {
    try {
      made.push(await ctx.call("images.resize", { path, width: 200 }));
    } catch (error) {
      if (error.name !== "StepError") throw error;
      failed[path] = error.type;
    }
    ctx.set_status(`${made.length} of ${paths.length} made`);
  }

  await ctx.map(paths, resize, { limit: 4 });
  return { made: made.length, failed };
}
