// Each function paints one lane. `scale` maps seconds to x, and has the lane's width and height.
import { boundaries, holdsPoints } from "./edits.js";

export const COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7"];

function line(pen, xs, ys) {
  pen.beginPath();
  ys.forEach((y, i) => y === null || (i && ys[i - 1] !== null ? pen.lineTo(xs[i], y) : pen.moveTo(xs[i], y)));
  pen.stroke();
}

export function upright(pen, scale, time, colour, width = 1) {
  pen.fillStyle = colour;
  pen.fillRect(scale.x(time) - width / 2, 0, width, scale.height);
}

export function waveform(pen, scale, { view, waveform: [lows, highs] }) {
  const peak = Math.max(1e-4, ...highs, ...lows.map((low) => -low));
  const [left, right] = view.map(scale.x);
  const y = (value) => (scale.height / 2) * (1 - (0.95 * value) / peak);
  const xs = lows.flatMap((_, i) => Array(2).fill(left + ((i + 0.5) * (right - left)) / lows.length));
  pen.strokeStyle = "#333";
  line(pen, xs, lows.flatMap((low, i) => [y(low), y(highs[i])]));
}

export function spectrogram(pen, scale, { view, image, top }, tracks, points) {
  const [left, right] = view.map(scale.x);
  const y = (hertz) => scale.height * (1 - hertz / top);
  pen.drawImage(image, left, 0, right - left, scale.height);
  pen.fillStyle = "#333";
  for (let hertz = 1000; hertz < top; hertz += 1000) pen.fillText(`– ${hertz / 1000} kHz`, 0, y(hertz));
  pen.lineWidth = 2;
  tracks?.values.forEach((values, formant) => {
    const xs = tracks.times.map(scale.x);
    pen.strokeStyle = COLOURS[formant];
    pen.globalAlpha = 0.3;
    line(pen, xs, values.map(y));
    pen.globalAlpha = 1;
    line(pen, xs, values.map((hertz, i) => (tracks.presence[i] > 0.3 ? y(hertz) : null)));
  });
  pen.strokeStyle = "white";
  for (const [time, formant, hertz] of points) {
    pen.fillStyle = COLOURS[formant - 1];
    pen.beginPath();
    pen.arc(scale.x(time), y(hertz), 6, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
}

export function trace(pen, scale, times, values) {
  const seen = values.filter((value) => value !== null);
  const [low, high] = [Math.min(...seen), Math.max(...seen)];
  const y = (value) => (value === null ? null : scale.height * (0.9 - (0.8 * (value - low)) / (high - low || 1)));
  pen.strokeStyle = "#5b3a9b";
  line(pen, times.map(scale.x), values.map(y));
}

export function tier(pen, scale, shown, chosen) {
  pen.textAlign = "center";
  pen.font = "15px system-ui, sans-serif";
  for (const entry of shown[1]) {
    const margin = holdsPoints(shown) ? 20 : 0;
    const [left, right] = [Math.max(scale.x(entry[0]) - margin, 0), Math.min(scale.x(entry[1]) + margin, scale.width)];
    if (right - left < 4) continue;
    pen.fillStyle = "#fff0b3";
    if (entry === chosen) pen.fillRect(left, 0, right - left, scale.height);
    pen.fillStyle = "black";
    pen.fillText(entry[2], (left + right) / 2, scale.height / 2, right - left - 2);
  }
  for (const index of boundaries(shown)) upright(pen, scale, shown[1][index][0], holdsPoints(shown) ? "#1f4fbf55" : "#1f4fbf", 2);
}

export function ruler(pen, scale, [start, end]) {
  const rough = ((end - start) * 90) / scale.width;
  const power = Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** power).find((size) => size >= rough);
  pen.fillStyle = "#333";
  for (let count = Math.ceil(start / step); count * step <= end; count++) {
    pen.fillRect(scale.x(count * step), 0, 1, 8);
    pen.fillText((count * step).toFixed(Math.max(0, -power)), scale.x(count * step) + 3, 14);
  }
}
