// Serves onnxruntime-web's WebAssembly under Node.js. The messages are those of
// runtime/hosting/wire.py. It runs on one thread, as a page without cross-origin isolation does.

import { existsSync, readSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { Worker } from "node:worker_threads";

const ARRAYS = {
  bool: Uint8Array, float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array,
  float64: Float64Array, int8: Int8Array, int16: Int16Array, int32: Int32Array,
  int64: BigInt64Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array,
  uint64: BigUint64Array,
};
const NEWLINE = 10;
const ERRORS_ONLY = 3;
const sessions = new Map();
let ort;

function read(count) {
  const bytes = new Uint8Array(count);
  for (let done = 0; done < count; ) {
    done += readSync(0, bytes, done, count - done) || process.exit();
  }
  return bytes;
}

function write(bytes) {
  for (let done = 0; done < bytes.length; ) done += writeSync(1, bytes, done);
}

function receive() {
  const line = [];
  for (let byte; (byte = read(1)[0]) !== NEWLINE; ) line.push(byte);
  const { arrays, ...request } = JSON.parse(Buffer.from(line));
  const feed = arrays.map(([name, type, dims]) => {
    const size = dims.reduce((a, b) => a * b, ARRAYS[type].BYTES_PER_ELEMENT);
    return [name, new ort.Tensor(type, new ARRAYS[type](read(size).buffer), dims)];
  });
  return { ...request, feed };
}

function send({ outputs = {}, ...reply }) {
  const arrays = Object.entries(outputs).map(([name, { type, dims }]) => [name, type, dims]);
  write(Buffer.from(JSON.stringify({ ...reply, arrays }) + "\n"));
  for (const { data } of Object.values(outputs)) {
    write(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  }
}

const actions = {
  start() {
    ort = createRequire(join(process.cwd(), "index.js"))("onnxruntime-web");
    ort.env.wasm.numThreads = 1;
    return { version: ort.env.versions.web };
  },
  async load({ id, path }) {
    const data = path.replace(/onnx$/, "data");
    const externalData = existsSync(data) ? [{ path: basename(data), data }] : [];
    const options = { executionProviders: ["wasm"], externalData, logSeverityLevel: ERRORS_ONLY };
    sessions.set(id, await ort.InferenceSession.create(path, options));
    return { note: "on one thread of WebAssembly" };
  },
  async run({ id, feed }) {
    const began = performance.now();
    const outputs = await sessions.get(id).run(Object.fromEntries(feed));
    return { seconds: (performance.now() - began) / 1000, outputs };
  },
};

// A run that hangs would outlive an onnxq that was killed.
const end = `try { process.kill(${process.ppid}, 0) } catch { process.kill(process.pid, "SIGKILL") }`;
new Worker(`setInterval(() => { ${end} }, 1000)`, { eval: true }).unref();
console.log = console.info = console.debug = console.error;
for (;;) {
  const request = receive();
  if (request.action === "close") {
    await sessions.get(request.id)?.release();
    sessions.delete(request.id);
    continue;
  }
  try {
    send(await actions[request.action](request));
  } catch (error) {
    send({
      error: String(error?.message ?? error),
      is_missing: error?.code === "MODULE_NOT_FOUND",
      is_fatal: error instanceof WebAssembly.RuntimeError, // Its memory cannot be trusted now.
    });
  }
}
