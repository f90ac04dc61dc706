import { elementScroll, observeElementOffset, observeElementRect, Virtualizer } from "@tanstack/virtual-core";
import type { ComponentChildren, JSX, RefObject } from "preact";
import { useCallback, useLayoutEffect, useReducer, useRef, useState } from "preact/hooks";

/** Within this many pixels of the end, the reader is taken to be following. */
const NEAR_END = 40;

export interface Scroller {
  show: (index: number) => void;
}

interface Props {
  label: string;
  class?: string;
  count: number;
  /** A guess at a row's height, until it has been seen. */
  estimate: number;
  row: (index: number) => ComponentChildren;
  /** Begin at the end, and stay there until the reader scrolls away. */
  follows?: boolean;
  /** Called while the last rows are in sight. */
  onEnd?: () => void;
  /** Names the rows of a list that grows at its top, so that the reader keeps their place. */
  keys?: string[];
  scroller?: RefObject<Scroller | null>;
}

/** Only the rows in sight are in the document. */
export function VirtualList({
  label,
  count,
  estimate,
  row,
  follows,
  onEnd,
  keys,
  scroller,
  ...rest
}: Props): JSX.Element {
  const element = useRef<HTMLElement>(null);
  const [, redraw] = useReducer<number, void>((drawn) => drawn + 1, 0);
  const [isFollowing, setFollowing] = useState(follows ?? false);
  const lastTop = useRef(0);
  const anchor = useRef<{ key?: string; index: number }>({ index: 0 });
  const topBeforeLeaving = useRef<number>(history.state?.[label] ?? 0);
  const options = {
    count,
    overscan: 8,
    getScrollElement: () => element.current,
    estimateSize: useCallback(() => estimate, [estimate]),
    onChange: () => redraw(),
    scrollToFn: elementScroll,
    observeElementRect,
    observeElementOffset,
  };
  const [list] = useState(() => new Virtualizer<HTMLElement, HTMLElement>(options));
  list.setOptions(options);
  const rows = list.getVirtualItems();
  if (scroller) {
    scroller.current = {
      show(index) {
        setFollowing(false);
        list.scrollToIndex(index, { align: "start" });
      },
    };
  }

  useLayoutEffect(() => list._didMount(), [list]);
  useLayoutEffect(() => {
    list._willUpdate();
    if (isFollowing) element.current?.scrollTo({ top: element.current.scrollHeight });
    if (keys && element.current) keepPlace(element.current, keys);
    if ((rows.at(-1)?.index ?? 0) + 50 >= count) onEnd?.();
  });

  function keepPlace(box: HTMLElement, keys: string[]): void {
    const { key, index } = anchor.current;
    const moved = key !== undefined && keys[index] !== key && keys.includes(key) ? keys.indexOf(key) - index : 0;
    if (moved && box.scrollTop > 0) box.scrollBy({ top: moved * (rows[0]?.size ?? estimate) });
    const first = (list.range?.startIndex ?? 0) + moved;
    anchor.current = { key: keys[first], index: first };
    // After Back. The rows that were there may take some pages to come.
    if (topBeforeLeaving.current > 0) box.scrollTo({ top: topBeforeLeaving.current });
    if (box.scrollTop >= topBeforeLeaving.current - 1 || !onEnd) topBeforeLeaving.current = 0;
  }

  function noteScroll({ currentTarget: box }: { currentTarget: HTMLElement }): void {
    // Rows that grow move the end away too, so only a step upwards ends the following.
    if (box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END) setFollowing(follows ?? isFollowing);
    else if (box.scrollTop < lastTop.current) setFollowing(false);
    lastTop.current = box.scrollTop;
  }

  function noteClick({ target }: Event): void {
    history.replaceState({ ...history.state, [label]: element.current?.scrollTop }, "");
    // What the reader unfolds must stay in sight.
    if ((target as Element).closest("details:not([open])")) setFollowing(false);
  }

  return (
    <div class={`virtual ${rest.class ?? ""}`}>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section ref={element} aria-label={label} tabIndex={0} onScroll={noteScroll} onClickCapture={noteClick}>
        <div style={{ height: `${list.getTotalSize()}px` }}>
          <div style={{ transform: `translateY(${rows[0]?.start ?? 0}px)` }}>
            {rows.map(({ index }) => (
              <div key={index} data-index={index} ref={list.measureElement}>
                {row(index)}
              </div>
            ))}
          </div>
        </div>
      </section>
      {follows && !isFollowing && (
        <button type="button" class="to-end" onClick={() => setFollowing(true)}>
          Follow the latest
        </button>
      )}
    </div>
  );
}
