// Loads text in the Memory panel, and returns what DevTools computed from it, with the edges
// of the nodes in ids.
async (text, ids) => {
  const UI = await import("./ui/legacy/legacy.js");
  const views = () => UI.ViewManager.ViewManager.instance();
  while (!document.querySelector(".root-view")) await new Promise((resolve) => setTimeout(resolve, 20));
  await views().showView("heap-profiler");
  const panel = await views().view("heap-profiler").widget();
  await panel.loadFromFile(new File([text], "test.heapsnapshot"));
  const profile = panel.profileTypes.flatMap((type) => type.getProfiles()).at(-1);
  const snapshot = await profile.loadPromise;
  panel.showProfile(profile);

  const listItems = async (provider) => (await provider.serializeItemsRange(0, 1e9)).items;
  const classes = {}, retainedSizes = {}, nodes = {};
  for (const [key, group] of Object.entries(await snapshot.aggregatesWithFilter({}))) {
    classes[group.name] = { Count: group.count, Bytes: group.self, RetainedBytes: group.maxRet };
    const provider = snapshot.createNodesProviderForClass(key, {});
    await provider.sortAndRewind({ fieldName1: "id", ascending1: true, fieldName2: "id", ascending2: true });
    for (const node of await listItems(provider)) {
      nodes[node.id] = node;
      retainedSizes[node.id] = node.retainedSize;
    }
  }
  const edges = [];
  for (const id of ids) {
    const provider = snapshot.createEdgesProvider(nodes[id].nodeIndex);
    await provider.sortAndRewind({ fieldName1: "!edgeName", ascending1: true, fieldName2: "id", ascending2: true });
    for (const edge of await listItems(provider)) edges.push(`${nodes[id].name} ${edge.type} ${edge.name} ${edge.node.name}`);
  }
  return { Classes: classes, RetainedSizes: retainedSizes, Edges: edges };
}
