// Streams, super streams and their clients. A single stream has a queue's page.

import { go, parameter } from "../lib/address.js";
import { create, get, path, remove, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, counted } from "../lib/format.js";
import { confirm, openForm } from "../ui/dialog.js";
import { commaList, input, nameField, vhostField } from "../ui/fields.js";
import { KeyFields } from "../ui/key-fields.js";
import {
  badge,
  button,
  card,
  code,
  heading,
  link,
  muted,
  ownerBadge,
  ownerNote,
  stats,
} from "../ui/parts.js";
import { countColumn, filterBox, table, vhostColumn } from "../ui/table.js";
import { publishTo } from "./publish.js";
import { addQueue } from "./queue-form.js";
import { QUEUE_FIELDS, queueTitle, rateColumn } from "./queues.js";

const MOST_LISTED = 200;
const MOST_PARTITIONS = 1000;

/** @returns {Column<Queue>[]} */
function logColumns() {
  return [
    countColumn("Messages", "messages"),
    { title: "Size", numeric: true, cell: (stream) => bytes(stream.message_bytes) },
    countColumn("Last offset", "committed_offset"),
    countColumn("Consumers", "consumers"),
    rateColumn("In", "publish"),
    { title: "Leader", cell: (stream) => stream.leader },
  ];
}

/**
 * The API filters only by name, so this sorts the wanted items to the front of one page.
 * @template {Named} Row
 * @param {string} collection @param {string} sort @param {string[]} fields @param {(row: Row) => unknown} isWanted
 */
async function loadLeading(collection, sort, fields, isWanted) {
  const filter = { name: parameter("name"), use_regex: parameter("regex"), columns: fields.join() };
  /** @type {Paged<Row>} */
  const { items } = await get(scoped(collection), {
    ...filter,
    sort,
    sort_reverse: true,
    page: 1,
    page_size: MOST_LISTED + 1,
  });
  return items.filter(isWanted).reverse();
}

/** @template Row @param {string} noun @param {Row[]} rows @param {(Column<NoInfer<Row>> | false)[]} columns */
function listCard(noun, rows, columns) {
  const cut = rows.length > MOST_LISTED && muted(`Only the last ${MOST_LISTED} are listed: filter by name.`);
  return card(noun, table(rows.slice(-MOST_LISTED), columns, "There are none."), cut);
}

function addSuperStream() {
  const keys = new KeyFields("argument", ["stream"]);
  openForm({
    title: "Add a super stream",
    verb: "Add",
    fields: (values) => [
      nameField(),
      vhostField(),
      input("partitions", "Partitions", {
        type: "number",
        min: 1,
        max: MOST_PARTITIONS,
        value: "3",
        required: true,
        disabled: !!values.keys,
      }),
      input("keys", "Or binding keys", { help: "One for each partition, with commas between them." }),
      keys.view(values),
    ],
    async action(values) {
      const { vhost, name } = values;
      const numbers = Array.from({ length: Number(values.partitions) }, (_, index) => String(index));
      const body = {
        binding_keys: values.keys ? commaList(values.keys) : numbers,
        arguments: keys.read(values),
      };
      await create(path`warren/super-streams/${vhost}/${name}`, body);
      go("streams", vhost, name);
      return `Added ${name}.`;
    },
  });
}

/** @returns {Page<[Queue[], Exchange[]]>} */
export function streamsPage() {
  const mark = "x-super-stream";
  return {
    title: "Streams",
    load: () =>
      Promise.all([
        loadLeading(
          "queues",
          "type",
          [...QUEUE_FIELDS, "message_bytes", "committed_offset", "leader"],
          (/** @type {Queue} */ it) => it.type === "stream",
        ),
        loadLeading(
          "exchanges",
          `arguments.${mark}`,
          ["vhost", "name", "arguments", "warren_owner"],
          (/** @type {Exchange} */ it) => it.arguments[mark],
        ),
      ]),
    view: ([streams, superStreams]) => [
      heading(
        "Streams",
        null,
        filterBox("streams"),
        button("Add super stream", addSuperStream),
        button("Add stream", () => addQueue("stream"), "primary"),
      ),
      listCard("Super streams", superStreams, [
        {
          title: "Name",
          cell: (it) => h("div.tagged", {}, link(it.name, "streams", it.vhost, it.name), ownerBadge(it)),
        },
        vhostColumn(),
      ]),
      listCard("Streams", streams, [{ title: "Name", cell: queueTitle }, vhostColumn(), ...logColumns()]),
    ],
  };
}

/** @param {string} vhost @param {string} name @returns {Page<Owned & {partitions: Queue[]}>} */
export function superStreamPage(vhost, name) {
  const route = () => path`warren/super-streams/${vhost}/${name}`;
  return {
    title: name,
    load: () => get(route()),
    view(superStream) {
      const { partitions } = superStream;
      const sum = (/** @type {"messages" | "message_bytes"} */ field) =>
        partitions.reduce((sum, it) => sum + (it[field] ?? 0), 0);
      const ask = () =>
        confirm({
          title: `Delete ${name}?`,
          verb: "Delete",
          subject: superStream,
          consequence: `This destroys ${counted(partitions.length, "stream")}, with ${counted(sum("messages"), "message")}.`,
          retype: name,
          async action() {
            await remove(route());
            go("streams");
            return `Deleted ${name}.`;
          },
        });
      /** @type {Column<Queue>[]} */
      const columns = [
        { title: "Stream", cell: queueTitle },
        { title: "Binding key", cell: (it) => code(it.binding_key) },
        ...logColumns(),
      ];
      return [
        heading(
          name,
          `Super stream in ${vhost}`,
          button("Publish", () => publishTo({ vhost, name })),
          button("Delete", ask, "danger"),
        ),
        ownerNote(superStream),
        stats(
          ["Partitions", count(partitions.length)],
          ["Messages", count(sum("messages"))],
          ["Size", bytes(sum("message_bytes"))],
        ),
        card("Partitions", table(partitions, columns, "No stream is bound to it.")),
      ];
    },
  };
}

/** The readers and publishers that use the stream protocol. @param {Named} stream @returns {Promise<StreamClient[][]>} */
export async function loadStreamClients({ vhost, name }) {
  /** @type {StreamClient[][]} */
  const [readers, publishers] = await Promise.all([
    get(path`stream/consumers/${vhost}`),
    get(path`stream/publishers/${vhost}/${name}`),
  ]);
  return [readers.filter((reader) => reader.queue.name === name), publishers];
}

/** @param {StreamClient[][]} clients */
export function streamClientCards([readers, publishers]) {
  /** @type {Column<StreamClient>} */
  const connection = {
    title: "Connection",
    cell: ({ connection_details: { name } }) => link(name, "connections", name),
  };
  /** @type {Column<StreamClient>[][]} */
  const [reading, publishing] = [
    [
      connection,
      { title: "State", cell: (it) => badge(it.activity_status) },
      countColumn("Offset", "offset"),
      countColumn("Behind by", "offset_lag"),
    ],
    [
      connection,
      { title: "Name", cell: (it) => it.reference },
      countColumn("Published", "published"),
      countColumn("Confirmed", "confirmed"),
    ],
  ];
  return [
    readers.length > 0 && card("Positions of readers", table(readers, reading, "")),
    publishers.length > 0 && card("Publishers", table(publishers, publishing, "")),
  ];
}
