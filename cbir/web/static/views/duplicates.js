// The duplicates view: groups with their keepers and spares. Nothing is ever deleted.

import { encode, follow, get, send } from "../api.js";
import { Card } from "../parts/card.js";
import { ActiveFilters, Filters } from "../parts/filters.js";
import { Gallery } from "../parts/gallery.js";
import { Message } from "../parts/messages.js";
import { fileSize, folderOf, keyOf, measures, nameOf, reference } from "../pictures.js";
import { address } from "../state/address.js";
import { index } from "../state/index.js";
import { attempt, notices } from "../state/notices.js";
import { usePictureSet } from "../state/set.js";
import { count, html, once, Store, sentence, useEffect, useLayoutEffect, useRef, useStore } from "../ui.js";

const GROUPS_AT_ONCE = 30;
const KINDS = { identical: "Identical files", copy: "Copies", variant: "Variants", crop: "Crops" };

/** The folders of this page's moves, the latest last. */
const moves = Object.assign(new Store(), { batches: /** @type {string[]} */ ([]) });

async function fetchGroups(set, filters, offset, limit) {
  const { groups, ...about } = await follow("duplicates", { ...filters, offset, limit }, "groups", (job) =>
    set.report(job),
  );
  const pictures = groups.flatMap((group) => group.images.map((picture) => ({ ...picture, group })));
  const nShown = offset + groups.length;
  return { pictures, isLast: nShown >= about.n_groups, about: { ...about, total: null, filters, nShown } };
}

/** @returns {import("../state/set.js").Source} */
function groups() {
  const { filters } = address;
  return (set) => fetchGroups(set, filters, set.about?.nShown ?? 0, GROUPS_AT_ONCE);
}

/** Fetches the groups that are shown again, in place. What was selected may no longer be spare. */
async function refresh(set) {
  const { pictures, isLast, about } = await fetchGroups(set, set.about.filters, 0, set.about.nShown + 1);
  Object.assign(set, {
    pictures,
    about,
    isComplete: isLast,
    progress: null,
    cursor: Math.min(set.cursor, pictures.length - 1),
  });
  set.select([]);
}

const keep = (set, picture) =>
  attempt(() => send("duplicates/keeper", reference(picture)).then(() => refresh(set)));

async function afterMoving(set, { moved, left }, done, action) {
  const stayed = Object.entries(left);
  const rest = stayed.length ? ` ${count(stayed.length, "file")} stayed. ${stayed[0].join(": ")}.` : "";
  moves.changed();
  await Promise.all([index.refresh(), refresh(set)]);
  notices.say(`${count(moved.length, "file")} ${done}.${rest}`, { action, isFault: stayed.length > 0 });
}

const putBack = (set) =>
  attempt(async () => {
    const report = await send("duplicates/restore", { batch: moves.batches.at(-1) });
    if (!Object.keys(report.left).length) moves.batches.pop();
    await afterMoving(set, report, "put back", null);
  });

const moveAside = (set) =>
  attempt(async () => {
    notices.say("Moving…", { progress: 0 });
    const report = await send(`duplicates/move${encode(set.about.filters)}`, {
      pictures: [...set.selected.values()].map(reference),
    });
    if (report.moved.length) moves.batches.push(report.batch);
    await afterMoving(
      set,
      report,
      `moved aside, into the folder "${report.batch}"`,
      report.moved.length && { name: "Undo", run: () => putBack(set) },
    );
  });

const isSpare = ({ group, path }) => group.spare.includes(path);
const roleOf = (picture) => (picture.path === picture.group.keep ? "Keep" : isSpare(picture) && "Spare");

const KeepInstead = ({ set, picture, tabindex = 0 }) =>
  isSpare(picture) &&
  html`<button class="offer" tabindex=${tabindex} onClick=${once(() => keep(set, picture))}>Keep instead</button>`;

function Member({ set, at }) {
  const picture = set.pictures[at];
  return html`
    <${Card} set=${set} at=${at} badge=${roleOf(picture)}>
      <span>${measures(picture)}</span>
      <span class="faint folder" title=${picture.path}><bdi>${folderOf(picture)}</bdi></span>
      <span class="faint note">${sentence(picture.group.notes[picture.path])}</span>
      <${KeepInstead} set=${set} picture=${picture} tabindex=${at === set.cursor ? 0 : -1} />
    <//>`;
}

function Groups({ set }) {
  const end = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => scrollTo(0, set.scroll), []);
  useEffect(() => {
    const observer = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && set.more(), {
      rootMargin: "1200px",
    });
    if (end.current) observer.observe(end.current);
    return () => observer.disconnect();
  }, [set.pictures]);
  const firsts = [...set.pictures.keys()].filter(
    (at) => set.pictures[at].group !== set.pictures[at - 1]?.group,
  );
  return html`
    <div class="groups">
      ${firsts.map((first) => {
        const { kind, reason, keep: keeper, images, spare } = set.pictures[first].group;
        const advice = spare.length
          ? `Keep the first, as ${reason}.`
          : `None is spare. ${keeper ? `First, as ${reason}` : sentence(reason)}.`;
        return html`
          <div class="group">
            <h2>${KINDS[kind]}</h2>
            <p class="faint">${advice}</p>
            <ul>${images.map((picture, at) => html`<${Member} key=${keyOf(picture)} set=${set} at=${first + at} />`)}</ul>
          </div>`;
      })}
    </div>
    <div ref=${end} />`;
}

/** Shows a picture beside its group's first, and the first beside the second. */
function beside(picture) {
  if (!picture.group) return null;
  const { images } = picture.group;
  const pair = [images[0], picture.path === images[0].path ? images[1] : picture];
  const caption = (one) =>
    [roleOf({ ...one, group: picture.group }), nameOf(one), measures(one)].filter(Boolean).join(" · ");
  return pair.filter(Boolean).map((one) => ({ picture: one, caption: caption(one) }));
}

export function DuplicatesView() {
  const set = usePictureSet(groups);
  const {
    n_groups: nGroups,
    n_spares: nSpares,
    spare_bytes: bytes,
    n_away: nAway,
    can_move: canMove,
  } = set.about ?? {};
  const { batches } = useStore(moves);
  // Files may have gone since this list was last shown.
  useEffect(() => {
    if (set.about) attempt(() => refresh(set));
  }, [set]);
  const again = () => attempt(() => send("duplicates", undefined, "DELETE").then(() => address.reload()));
  const selectSpares = () =>
    attempt(async () => set.select(await get("duplicates/spares", set.about.filters)));
  const tools =
    set.about &&
    html`
    <button onClick=${again}>Search again</button>
    ${batches.length > 0 && html`<button onClick=${() => putBack(set)}>Undo the last move</button>`}
    ${nSpares > 0 && html`<button class="primary" onClick=${selectSpares}>Select ${count(nSpares, "spare")}, ${fileSize(bytes)}</button>`}`;
  const details = (picture) =>
    picture.group &&
    html`
    <div class="row"><strong>${sentence(picture.group.notes[picture.path])}</strong><${KeepInstead} set=${set} picture=${picture} /></div>`;
  return html`
    <div class="split">
      <aside aria-label="Filters"><${Filters} /></aside>
      <${Gallery} set=${set} title=${nGroups ? `${count(nGroups, "group")} of duplicates` : "Duplicates"}
        layout=${Groups} tools=${tools} beside=${beside} details=${details}
        actions=${canMove && html`<button class="primary" onClick=${() => moveAside(set)}>Move spares aside</button>`}
        empty=${!nAway && html`<${Message} title="No duplicates"><p>No file is a copy or a crop of another.</p><//>`}>
        <${ActiveFilters} />
        ${
          nAway > 0 &&
          html`
          <p class="fault" role="alert">${count(nAway, "file")} could not be compared, having changed or gone. Is a drive away?</p>`
        }
      <//>
    </div>`;
}
