// A line chart over time. Its colours are legible in both themes.

import "uplot/dist/uPlot.min.css";

import { type ReactElement, useEffect, useRef } from "react";
import uPlot from "uplot";

import { NONE, timeOfDay } from "./format";
import { Card } from "./layout";
import { Empty } from "./status";

export const COLOURS = {
  blue: "#3d7ff0",
  green: "#23a26d",
  amber: "#d98e0b",
  red: "#e5484d",
  violet: "#9467e8",
  teal: "#14a3b8",
  pink: "#d6589f",
  grey: "#868e9b",
};
const HEIGHT = 190;
const GRID = { stroke: "#868e9b2e", width: 1 };
const FONT = "11px system-ui, sans-serif";

export interface Series {
  label: string;
  colour: string;
  values: (number | null)[];
  style?: "filled" | "dashed";
}

interface Props {
  title: string;
  note: string;
  /** In milliseconds. */
  times: number[];
  series: Series[];
  format: (value: number) => string;
  max?: number;
  /** Times at which to draw a vertical line. */
  marks?: { time: number; label: string }[];
}

export function ChartCard(props: Props): ReactElement {
  return (
    <Card title={props.title} note={props.note}>
      {props.times.length < 2 ? <Empty>There are no samples yet.</Empty> : <Plot {...props} />}
    </Card>
  );
}

function Plot(props: Props): ReactElement {
  const [frame, plot, latest] = [useRef<HTMLDivElement>(null), useRef<uPlot>(null), useRef(props)];
  const shape = props.series.map(({ label }) => label).join();

  useEffect(() => {
    latest.current = props;
    plot.current?.setData(dataOf(props));
  });

  useEffect(() => {
    const element = frame.current;
    if (!element) return;
    const options = optionsOf(() => latest.current);
    const made = new uPlot(options, dataOf(latest.current), element);
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
      plot.current = null;
    };
  }, [shape, frame, plot, latest]);

  return <div ref={frame} className="chart" role="figure" aria-label={props.title} />;
}

function dataOf({ times, series }: Props): uPlot.AlignedData {
  return [times, ...series.map(({ values }) => values)];
}

function optionsOf(props: () => Props): uPlot.Options {
  const { series, format, max } = props();
  const axis = { stroke: COLOURS.grey, font: FONT, grid: GRID, ticks: { show: false } };
  // Without a cursor the legend has the latest values.
  const shown = (toText: (value: number) => string): uPlot.Series.Value => {
    return (plot, value, line, index) => {
      const chosen = index === null ? plot.data[line]?.[plot.data[0].length - 1] : value;
      return chosen == null ? NONE : toText(chosen);
    };
  };
  return {
    width: 300,
    height: HEIGHT,
    ms: 1,
    padding: [16, 24, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { y: { range: (_plot, _low, high) => [0, max ?? (high > 0 ? high * 1.15 : 1)] } },
    axes: [
      { ...axis, size: 30, gap: 10, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(timeOfDay) },
      { ...axis, size: 56, space: 34, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: "At", value: shown(timeOfDay) },
      ...series.map(({ label, colour, style }) => ({
        label,
        stroke: colour,
        width: 1.5,
        fill: style === "filled" ? `${colour}22` : undefined,
        dash: style === "dashed" ? [6, 5] : undefined,
        points: { show: false },
        value: shown(format),
      })),
    ],
    hooks: { draw: [(plot) => drawMarks(plot, props().marks ?? [])] },
  };
}

function drawMarks(plot: uPlot, marks: NonNullable<Props["marks"]>): void {
  const { ctx, bbox } = plot;
  let freeFrom = 0;
  ctx.save();
  ctx.fillStyle = COLOURS.violet;
  ctx.font = FONT.replace("11", String(11 * devicePixelRatio));
  ctx.textAlign = "center";
  ctx.textBaseline = "bottom";
  for (const { time, label } of marks) {
    const [x, half] = [plot.valToPos(time, "x", true), ctx.measureText(label).width / 2];
    if (x < bbox.left) continue;
    ctx.fillRect(x, bbox.top, devicePixelRatio, bbox.height);
    if (x - half < freeFrom) continue;
    ctx.fillText(label, x, bbox.top - 2);
    freeFrom = x + half;
  }
  ctx.restore();
}
