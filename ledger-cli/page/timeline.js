// The chart of bytes sent. Its x axis counts steps since 1970, so that ticks fall on round times.

const CHART_HEIGHT = 190;
const CHART_FONT = "12px system-ui, sans-serif";

/**
 * @param {number} bytes
 * @returns {string}
 */
function amount(bytes) {
  const unit = Math.max(0, Math.floor(Math.log10(bytes) / 3));
  return `${Number((bytes / 1000 ** unit).toFixed(1))} ${["B", "kB", "MB", "GB", "TB", "PB", "EB"][unit]}`;
}

/**
 * @param {string} name
 * @returns {() => string}
 */
function colour(name) {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

class Chart {
  /**
   * @param {Timeline} timeline
   * @param {((since: Date, until: Date) => void) | null} zoom
   */
  constructor(timeline, zoom) {
    this.timeline = timeline;
    this.hint = zoom ? "Drag to narrow the time" : "";
    const holder = byId("chart");
    const axis = { stroke: colour("faint"), font: CHART_FONT, ticks: { show: false } };
    /** @type {uPlot.Options} */
    const options = {
      width: holder.clientWidth,
      height: CHART_HEIGHT,
      padding: [14, 28, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: zoom !== null, setScale: false } },
      scales: {
        x: { time: false, range: () => [this.origin, this.origin + this.timeline.sent.length] },
        y: { range: (_plot, _least, most) => [0, Math.max(most * 1.1, 10)] },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: 100,
          incrs: [1, 2, 6, 10, 12, 20, 30, 60],
          grid: { show: false },
          values: (_plot, ticks) => this.labels(ticks),
        },
        {
          ...axis,
          size: 64,
          grid: { stroke: colour("line"), width: 1 },
          values: (_plot, ticks) => ticks.map(amount),
        },
      ],
      series: [
        {},
        {
          fill: colour("accent"),
          width: 0,
          points: { show: false },
          paths: uPlot.paths.bars?.({ size: [0.8, 40] }),
        },
      ],
      hooks: {
        drawClear: [(plot) => this.drawGaps(plot)],
        draw: [(plot) => this.drawDenials(plot)],
        setCursor: [(plot) => this.describe(plot.cursor.idx ?? null)],
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            const [since, until] = [left, left + width].map(
              (x) => plot.posToVal(x, "x") * this.timeline.stepMs,
            );
            plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
            if (width > 3) zoom?.(new Date(since), new Date(until));
          },
        ],
      },
    };
    this.plot = new uPlot(options, this.data, holder);
    new ResizeObserver(() => this.plot.setSize({ width: holder.clientWidth, height: CHART_HEIGHT })).observe(
      holder,
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot.redraw());
  }

  /** @returns {number} */
  get origin() {
    return this.timeline.startMs / this.timeline.stepMs;
  }

  /** @returns {uPlot.AlignedData} */
  get data() {
    return [this.timeline.sent.map((_, step) => this.origin + step + 0.5), this.timeline.sent];
  }

  /**
   * @param {number[]} ticks
   * @returns {string[]}
   */
  labels(ticks) {
    const labels = ticks.map((tick) => this.timeline.ticks[tick - this.origin] ?? "");
    const whole = labels.map((label) => label.replace(/\.0+$/, ""));
    return whole.some((label) => label.includes(".")) ? labels : whole;
  }

  /** @param {Timeline} timeline */
  show(timeline) {
    this.timeline = timeline;
    byId("step").textContent = `Sent, in steps of ${timeline.step}`;
    this.plot.setData(this.data);
    this.describe(this.plot.cursor.idx ?? null);
  }

  /** @param {number | null} step The one under the pointer. */
  describe(step) {
    const { times, sent, denied, gaps } = this.timeline;
    if (step === null || step >= sent.length) {
      const marks = [
        gaps.length > 0 ? make("span", "note", "▮ gap in the record \u2003") : "",
        denied.some(Boolean) ? make("span", "alarm", "▼ against policy \u2003") : "",
      ];
      byId("reading").replaceChildren(...marks, this.hint);
      return;
    }
    const gap = gaps.find(({ from, to }) => from < step + 1 && to >= step);
    const notes = [denied[step] && `${denied[step]} against policy`, gap && `gap (${gap.cause})`].filter(
      Boolean,
    );
    byId("reading").textContent = [`${times[step]}: ${amount(sent[step])} sent`, ...notes].join(", ");
  }

  /** @param {uPlot} plot */
  drawGaps(plot) {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.fillStyle = colour("warn")();
    ctx.globalAlpha = 0.28;
    for (const { from, to } of this.timeline.gaps) {
      const [left, right] = [from, to].map((step) => plot.valToPos(this.origin + step, "x", true));
      // However short a gap was, it must show.
      ctx.fillRect(left, bbox.top, Math.max(right - left, 3 * uPlot.pxRatio), bbox.height);
    }
    ctx.restore();
  }

  /** @param {uPlot} plot */
  drawDenials(plot) {
    const [{ ctx, bbox }, size] = [plot, 5 * uPlot.pxRatio];
    ctx.save();
    ctx.fillStyle = colour("bad")();
    ctx.beginPath();
    for (const [step, count] of this.timeline.denied.entries()) {
      if (count === 0) continue;
      const x = plot.valToPos(this.origin + step + 0.5, "x", true);
      ctx.moveTo(x - size, bbox.top - 2 * size);
      ctx.lineTo(x + size, bbox.top - 2 * size);
      ctx.lineTo(x, bbox.top);
    }
    ctx.fill();
    ctx.restore();
  }
}
