// The rules and the page.
const LINES = ["012", "345", "678", "036", "147", "258", "048", "246"].map((line) => [...line]);
const [status, ...starts] = ["status", "first", "second"].map((id) => document.getElementById(id));
let bot, board, person;

const cells = Array.from({ length: 9 }, (_, cell) => {
  const button = document.getElementById("board").appendChild(document.createElement("button"));
  button.disabled = true;
  button.onclick = () => play(cell, person);
  return button;
});

function outcome() {
  const hasWon = (seat) => LINES.some((line) => line.every((cell) => board[cell] === seat));
  if (hasWon(person)) return "You win.";
  if (hasWon(1 - person)) return "The bot wins.";
  return board.includes(null) ? null : "A draw.";
}

async function turn(seat) {
  const result = outcome();
  const isBots = !result && seat !== person;
  cells.forEach((button, cell) => {
    button.textContent = "XO"[board[cell]] ?? "";
    button.ariaLabel = `Cell ${cell + 1}: ${button.textContent || "empty"}`;
    button.disabled = Boolean(result) || isBots || board[cell] !== null;
  });
  starts.forEach((button) => (button.disabled = isBots));
  status.textContent = result ?? (isBots ? "The bot thinks…" : "Your move.");
  if (isBots) await play(await bot(board, seat), seat);
}

function play(cell, seat) {
  board[cell] = seat;
  return turn(1 - seat);
}

function start(seat) {
  [board, person] = [cells.map(() => null), seat];
  return turn(0);
}

addEventListener("unhandledrejection", ({ reason }) => {
  status.textContent = `The bot failed. Is bot.onnx one of openspiel:tic_tac_toe? ${reason}`;
});
starts.forEach((button, seat) => (button.onclick = () => start(seat)));
try {
  bot = await (await import("./bot.js")).loadBot("bot.onnx");
  start(0);
} catch (error) {
  status.textContent = `No bot: run npm install, and export bot.onnx to this folder. ${error}`;
}
