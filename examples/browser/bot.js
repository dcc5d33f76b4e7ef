// A bot that learnt openspiel:tic_tac_toe. For another game, only `encode` changes.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

// `board` has, for each cell, the seat that took it, or null.
function encode(board, seat) {
  const plane = (owner) => board.map((cell) => Number(cell === owner));
  const observation = [...plane(null), ...plane(1 - seat), ...plane(seat), 1 - seat, seat];
  return {
    observation: new ort.Tensor("float32", observation, [1, observation.length]),
    legal_actions: new ort.Tensor("int8", plane(null), [1, board.length]),
  };
}

// A greedy bot gives one move all the probability, so this serves every level.
function sample(probabilities) {
  const waits = probabilities.map((own) => -Math.log(Math.random()) / own);
  return waits.indexOf(Math.min(...waits));
}

export async function loadBot(path) {
  const model = await ort.InferenceSession.create(path);
  return async (board, seat) => sample((await model.run(encode(board, seat))).probabilities.data);
}
