// Opens a timeline with speedscope's own importer, and prints what it makes of it as JSON: for each
// track, the total and the self time of each name, in nanoseconds.
//
// usage: node speedscope.js BUNDLE TIMELINE
//
// speedscope comes only as a page's script. So the script gets a stand-in for the page, and its
// importer is picked up as the bundler exports it.

const fs = require('fs');
const vm = require('vm');

const [bundle, timeline] = process.argv.slice(2);

// Any part of the page: it has every member, and can be called.
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => '' : key === 'then' ? undefined : anything),
  set: () => true,
  apply: () => anything,
  construct: () => anything,
});

// The importer warns of each slice that it drops or has to mend.
const warnings = [];
const page = vm.createContext({
  console: { log() {}, error() {}, warn: (message) => warnings.push(message) },
  setTimeout() {},
  clearTimeout() {},
  TextDecoder,
  TextEncoder,
  URL,
});
for (const name of ['window', 'self', 'document', 'navigator', 'location', 'matchMedia']) {
  page[name] = anything;
}

const pickUpImporter = `
  const define = Object.defineProperty;
  Object.defineProperty = (owner, name, description) => {
    if (name === 'importProfileGroupFromText') globalThis.importer = owner;
    return define(owner, name, description);
  };`;
vm.runInContext(pickUpImporter, page);

try {
  vm.runInContext(fs.readFileSync(bundle, 'utf8'), page);
} catch (error) {
  // Its last step draws the page, which cannot work here.
  if (!page.importer) throw error;
}

function totalsOf(profile) {
  const NANOSECONDS_PER_MICROSECOND = 1000;
  const totals = {};

  // speedscope puts an event's args after its name.
  profile.forEachFrame((frame) => {
    const name = frame.name.split(' {')[0];
    totals[name] ??= { total: 0, self: 0 };
    totals[name].total += Math.round(frame.getTotalWeight() * NANOSECONDS_PER_MICROSECOND);
    totals[name].self += Math.round(frame.getSelfWeight() * NANOSECONDS_PER_MICROSECOND);
  });
  return totals;
}

// The bundle sets its importer up in a promise, which has run by then.
setImmediate(async () => {
  const text = fs.readFileSync(timeline, 'utf8');
  warnings.length = 0;

  const { profiles } = await page.importer.importProfileGroupFromText('timeline.json', text);
  const tracks = Object.fromEntries(profiles.map((it) => [it.getName(), totalsOf(it)]));
  console.log(JSON.stringify({ tracks, warnings }));
});
