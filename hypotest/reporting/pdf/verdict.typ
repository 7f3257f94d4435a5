// Typesets the blocks that blocks.py describes. All text arrives as JSON strings, which typst never reads as markup.
#let data = json("document.json")

#let ink = rgb("#1b1f24")
#let grey = rgb("#59616b")
#let hairline = 0.4pt + rgb("#c3c8cf")
#let accent = rgb("#1f5c99")
#let shade = rgb("#dcebf7")

#set document(title: data.title, date: none)
#set page(
  paper: "a4",
  margin: (x: 20mm, top: 18mm, bottom: 20mm),
  footer: context text(8pt, grey, align(right)[hypotest · page #counter(page).display() of #counter(page).final().first()]),
)
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10.5pt, fill: ink, hyphenate: false, ligatures: false)
#set par(leading: 0.58em, spacing: 1.05em)
#set block(spacing: 1.05em)
#set list(indent: 0.4em, spacing: 0.6em)
#show heading.where(level: 1): set text(14pt)
#show heading.where(level: 2): set text(12pt)
#show heading.where(level: 3): set text(10.5pt)

#for name in data.attachments { pdf.attach(name, relationship: "source") }

// Compiling a pattern takes far longer than matching it, so these are compiled once.
#let long-word = regex("[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Arabic}\p{Hebrew}]{13,}")
#let word-part = regex("\[?[^_./\[-]*[_./-]|\[?[^_./\[-]+|\[")
#let plain-word-or-number = regex("^[A-Za-z(]{1,19}[.,:;)]*$|^[0-9.,\[\]]+$")

// A long name may break after its punctuation, and failing that anywhere, rather than run over its cell.
#let words(string, min-length: 13) = {
  let string = string.replace(" × 10", "\u{a0}×\u{a0}10").replace(" points", "\u{a0}points").replace(" = ", "\u{a0}=\u{a0}")
  let at = 0
  for long in string.matches(long-word) {
    string.slice(at, long.start)
    let parts = long.text.matches(word-part).map(part => part.text)
    if long.text.clusters().len() < min-length or long.text.contains(plain-word-or-number) {
      long.text
    } else {
      parts.map(part => if part.clusters().len() > 13 { part.clusters().join(box()) } else { part }).join(box())
    }
    at = long.end
  }
  string.slice(at)
}

// Filled or outlined, and each with a sign of its own, so that verdicts also read in greyscale.
#let badge(verdict, small) = {
  let (sign, fill, colour, stroke) = (
    supported: ("✓", rgb("#1c6b3c"), white, none),
    refuted: ("✗", rgb("#fbe3e0"), rgb("#9c1f14"), 1pt + rgb("#9c1f14")),
    inconclusive: ("?", white, ink, 0.5pt + ink),
  ).at(verdict, default: ("–", luma(240), grey, (thickness: 0.5pt, paint: grey, dash: "dashed")))
  let label = text(font: "DejaVu Sans", size: if small { 6.3pt } else { 7.3pt }, weight: "bold", fill: colour, sign + " " + verdict)
  let room = if small { (inset: (x: 3pt), outset: (y: 1.8pt)) } else { (inset: (x: 3.5pt, y: 3pt), baseline: 3pt) }
  box(fill: fill, stroke: stroke, radius: 2pt, ..room, label)
}

#let strip(it) = box(width: 100%, height: 11pt, {
  let at(x, body) = place(left + horizon, dx: x * 100%, body)
  let upright(x, stroke) = place(line(start: (x * 100%, 0%), end: (x * 100%, 100%), stroke: stroke))
  for (a, b) in it.regions { at(a, rect(width: (b - a) * 100%, height: 100%, fill: shade)) }
  if it.zero != none { upright(it.zero, 0.5pt + luma(150)) }
  for x in it.boundaries { upright(x, (thickness: 0.8pt, paint: ink, dash: (2pt, 1.2pt))) }
  for x in it.dots { at(x, move(dx: -1.2pt, dy: 3.5pt, circle(radius: 1.2pt, fill: accent.transparentize(40%)))) }
  let (low, high) = it.interval
  at(low, rect(width: (high - low) * 100%, height: 1.2pt, fill: ink))
  at(it.mean, move(dx: -2.4pt, polygon(fill: ink, (0pt, 2.4pt), (2.4pt, 0pt), (4.8pt, 2.4pt), (2.4pt, 4.8pt))))
})

#let axis(it) = box(width: 100%, stroke: (top: 0.5pt + grey), {
  for (x, label) in it.ticks {
    place(top + left, dx: x * 100%, line(angle: 90deg, length: 2pt, stroke: 0.5pt + grey))
    place(top + left, dx: x * 100% - 25pt, dy: 3.2pt, box(width: 50pt, align(center, text(7pt, grey, label))))
  }
  set par(leading: 0.3em)
  block(width: 100%, inset: (top: 11pt), align(center, text(7pt, grey, words(it.label))))
})

#let spark(it) = box(width: 20mm, height: 8pt, baseline: 1pt, {
  let at((x, y)) = (x * 100%, (1 - y) * 100%)
  place(line(start: at((0, it.zero)), end: at((1, it.zero)), stroke: hairline))
  place(curve(stroke: 0.7pt + accent, curve.move(at(it.points.first())), ..it.points.map(p => curve.line(at(p)))))
  let (x, y) = at(it.mark)
  place(dx: x - 1.2pt, dy: y - 1.2pt, circle(radius: 1.2pt, fill: ink))
})

#let inline(it, min-length: 13) = {
  if type(it) == str { return words(it, min-length: min-length) }
  if type(it) == array { return it.map(part => inline(part, min-length: min-length)).join() }
  if it.kind == "wide" { inline(it.body, min-length: 30) }
  if it.kind == "code" { text(font: ("DejaVu Sans Mono", "DejaVu Sans"), size: 0.8em, words(it.body, min-length: min-length)) }
  if it.kind == "strong" { strong(inline(it.body)) }
  if it.kind == "faint" { context text(size: calc.min(8.5pt, text.size), fill: grey, weight: "regular", inline(it.body)) }
  if it.kind == "mark" { context text(size: calc.min(8.5pt, text.size), fill: rgb("#8a5200"), style: "italic", inline(it.body)) }
  if it.kind == "symbol" [#it.body#sub(typographic: false, it.subscript)]
  if it.kind == "lines" { it.body.map(inline).join(linebreak()) }
  if it.kind == "badge" { badge(it.body, it.at("small", default: false)) }
  if it.kind == "strip" { strip(it) }
  if it.kind == "axis" { axis(it) }
  if it.kind == "spark" { spark(it) }
  if it.kind == "spanning" { table.cell(colspan: it.columns, rowspan: it.rows, inline(it.body)) }
}

#let column-heading(it) = text(8.5pt, grey, inline(it))

// Each claim has its words on the left, the estimate and its plot in the middle, and the verdict on the right.
#let claims(it) = {
  set text(9.5pt)
  set par(leading: 0.48em)
  let row = grid.with(columns: (1fr, 43mm, 24mm), column-gutter: 3mm, row-gutter: 6pt)
  let ruled = block.with(spacing: 0pt, width: 100%, inset: (y: 5.5pt), breakable: false)
  let comparison(it) = (
    text(9pt, grid(
      columns: (14.5mm, 1fr),
      row-gutter: 5pt,
      text(grey)[Predicted:], inline(it.predicted),
      text(grey)[Found:], inline(it.found),
    )),
    if it.plot == "" { [] } else {
      stack(align(center, text(9pt, inline(it.estimate))), 3pt, ..it.plot.map(inline))
    },
  )
  let head = ruled(stroke: (y: 0.7pt + ink), inset: (y: 4pt), row(..it.headings.map(column-heading)))
  block(grid(columns: 1fr, grid.header(head), ..it.body.map(claim => {
    ruled(stroke: (bottom: hairline), row(
      grid.cell(colspan: 2, inline(claim.head)),
      grid.cell(rowspan: 1 + claim.rows.len(), inline(claim.verdict)),
      ..claim.rows.map(comparison).flatten(),
      ..claim.notes.map(note => grid.cell(colspan: 3, text(9pt, style: "italic", inline(note)))),
    ))
  })))
}

#let section-heading(it) = {
  let title = heading(level: it.level, bookmarked: it.level < 3, inline(it.body))
  let line = grid(columns: (1fr, auto), column-gutter: 3mm, align: horizon, title, inline(it.aside))
  let rule = if it.level == 1 { (stroke: (bottom: 0.7pt + ink), inset: (bottom: 5pt)) } else { (:) }
  block(sticky: true, width: 100%, above: (2em, 1.7em, 1em).at(it.level - 1), below: (0.8em, 0.8em, 0.6em).at(it.level - 1), ..rule, line)
}

#let ruled-table(it) = {
  let tight = it.at("tight", default: false)
  let dense = it.at("dense", default: false)
  set text(if dense { 8pt } else if tight { 8.5pt } else { 9pt })
  set par(leading: if dense { 0.38em } else if tight { 0.45em } else { 0.58em })
  set table.cell(breakable: false)
  context {
    // An axis in the last row stands under the table on each of its pages.
    let has-axis = it.body.len() > 0 and it.body.last().any(cell => type(cell) == dictionary and cell.kind == "axis")
    let rows = it.body.map(cells => cells.map(inline))
    // Rows whose first cells take several lines need rules between them.
    let room = 170mm * it.widths.first() / it.widths.sum()
    let wraps = not tight and rows.any(cells => measure(cells.first()).width > 2 * room)
    let foot = if has-axis { rows.pop() } else { () }
    block(breakable: it.body.len() > 8, table(
      columns: it.widths.map(width => if width == 0 { auto } else { width * 1fr }),
      stroke: if tight or wraps { (x: none, y: hairline) } else { none },
      inset: (x: 2.5pt, y: if dense { 2.4pt } else if tight { 2.6pt } else { 3pt }),
      align: left + horizon,
      table.hline(stroke: 0.7pt + ink),
      table.header(..it.headings.map(column-heading), table.hline(stroke: hairline)),
      ..rows.flatten(),
      ..if has-axis { (table.footer(..foot, table.hline(stroke: hairline)),) } else { (table.hline(stroke: hairline),) },
    ))
  }
}

#let set-block(it) = {
  if it.kind == "title" {
    let size = if it.body.len() > 60 { 14pt } else { 18pt }
    block(text(size, weight: "bold", par(leading: 0.4em, inline(it.body))))
    if it.authors != "" { par(inline(it.authors)) }
  }
  if it.kind == "heading" { section-heading(it) }
  if it.kind == "paragraph" { par(inline(it.body)) }
  if it.kind == "small" { text(9pt, par(leading: 0.42em, inline(it.body))) }
  if it.kind == "caption" { block(above: 0.6em, text(8.2pt, grey, par(leading: 0.42em, inline(it.body)))) }
  if it.kind == "bullets" { list(..it.body.map(inline)) }
  if it.kind == "claims" { claims(it) }
  if it.kind == "beside" {
    set text(9.5pt)
    set par(spacing: 0.8em)
    grid(columns: (1fr, 76mm), column-gutter: 4mm, it.body.map(set-block).join(), set-block(it.figure))
  }
  if it.kind == "figure" { image(bytes(it.body), format: "svg", width: 100%, alt: it.description) }
  if it.kind == "together" { block(breakable: false, sticky: it.at("sticky", default: false), above: 1.5em, it.body.map(set-block).join()) }
  if it.kind == "warning" {
    let style = (fill: rgb("#fdf6e3"), stroke: (left: 2pt + rgb("#b9770e")), inset: (x: 7pt, y: 4.5pt))
    let dense = it.at("dense", default: false)
    set par(leading: 0.4em) if dense
    block(width: 100%, spacing: 0.7em, ..style, text(if dense { 8.2pt } else { 9pt }, inline(it.body)))
  }
  if it.kind == "facts" and it.at("run-in", default: false) {
    // Each label starts its own line of text, which saves the column of labels.
    let lines = it.body.map(((label, body)) => text(grey, inline(label) + ": ") + inline(body))
    text(8.2pt, par(leading: 0.4em, lines.join(linebreak())))
  } else if it.kind == "facts" {
    let dense = it.at("dense", default: false)
    set text(if dense { 8.5pt } else { 9pt })
    set par(leading: if dense { 0.42em } else { 0.52em })
    let cells = it.body.map(((label, body)) => (text(grey, inline(label)), inline(body)))
    grid(columns: (if dense { 21mm } else { 24mm }, 1fr), column-gutter: 3mm, row-gutter: if dense { 0.6em } else { 0.7em }, ..cells.flatten())
  }
  if it.kind == "table" { ruled-table(it) }
  if it.kind == "diff" {
    block(for (sign, line) in it.body {
      let fill = if sign == "+" { rgb("#e3f3e7") } else { rgb("#fbe9e7") }
      block(spacing: 0pt, width: 100%, inset: 3.5pt, fill: fill, inline((kind: "code", body: line)))
    })
  }
}

// Takes the first layout that fits on one page, or else the last. The parts that it leaves out start the next page.
#let first-page(it) = context {
  let set-parts(names, is-roomy) = {
    let blocks = names.map(name => it.parts.at(name)).flatten()
    if is-roomy { return blocks.map(each => set-block(each + (dense: false)) + v(0.3em)).join() }
    set par(spacing: 0.8em)
    set block(spacing: 0.8em)
    blocks.map(set-block).join()
  }
  // The first page has narrower margins than the others, which leave it 180 mm by 267 mm.
  let fits(layout) = measure(block(width: 180mm, set-parts(layout.page, layout.is_roomy))).height < 266mm
  let layout = it.layouts.find(fits)
  if layout == none { layout = it.layouts.last() }
  page(margin: (x: 15mm, top: 14mm, bottom: 16mm), set-parts(layout.page, layout.is_roomy))
  set-parts(layout.overflow, false)
}

#for it in data.blocks { if it.kind == "first page" { first-page(it) } else { set-block(it) } }
