// The PDF's layout. The report arrives as data (blocks.py), and its strings are only ever shown, never evaluated.
#let report = json(bytes(sys.inputs.report))

#let (ink, muted, rule, shade) = (rgb("#18202e"), rgb("#5a6475"), rgb("#d9dde5"), rgb("#f5f6f9"))
#let tones = (
  good: (ink: rgb("#136c3f"), wash: rgb("#e6f5ec")),
  warn: (ink: rgb("#8a5200"), wash: rgb("#fdf2d9")),
  bad: (ink: rgb("#b3201a"), wash: rgb("#fdeae8")),
  plain: (ink: rgb("#414c60"), wash: rgb("#eaedf2")),
)
#let hairline = 0.5pt + rule

// A long word may break between any two boxes. Unlike a zero-width space, a box adds nothing to copied text.
#let wrapped(string) = if string.len() < 24 or not string.contains(regex("\S{24}")) { string } else {
  for (number, word) in string.split(" ").enumerate() {
    if number > 0 { " " }
    let letters = word.clusters()
    if letters.len() < 24 { word } else { letters.chunks(8).map(chunk => box(chunk.join())).join() }
  }
}
#let mono(body) = text(font: "DejaVu Sans Mono", size: 0.78em, body)
#let badge(tone, body) = box(
  fill: tones.at(tone).wash, radius: 2pt, inset: (x: 3.5pt), outset: (y: 2.5pt),
  text(fill: tones.at(tone).ink, weight: "bold", size: 0.92em, body),
)
#let rich(content) = {
  if type(content) == str { return wrapped(content) }
  if type(content) == array { return content.map(rich).join() }
  let (body, style) = (wrapped(content.text), content.style)
  if style in tones { badge(style, body) }
  else if style == "code" { mono(body) }
  else if style == "mark" { mono(highlight(fill: rgb("#ffe58a"), extent: 0.5pt, body)) }
  else if style == "strong" { text(fill: ink, weight: "bold", body) }
  else if style == "muted" { text(fill: muted, body) }
  else if style == "output" { block(above: 5pt, text(fill: muted, size: 0.92em, body)) }
  else if style == "prompt" { block(width: 100%, fill: tones.plain.wash, radius: 2pt, outset: 3pt, body) }
  else { body }
}

#let rows(part, stroke: hairline, padding: 4.5pt) = {
  set text(size: 9.5pt)
  let head = part.headings.map(title => text(size: 7.5pt, fill: muted, weight: "bold", tracking: 0.4pt, upper(title)))
  let cell((column, content)) = {
    let body = rich(content)
    // A row stays on one page, unless it could be taller than one.
    let is_tall = json.encode(content, pretty: false).len() > 20 * part.widths.at(column)
    table.cell(breakable: is_tall, if column == 0 and head == () { text(fill: muted, body) } else { body })
  }
  table(
    columns: part.widths.map(width => width * 1fr),
    stroke: (x, y) => (bottom: stroke), inset: (left: 0pt, right: 6pt, y: padding),
    ..if head != () { (table.header(..head),) },
    ..part.rows.map(row => row.enumerate().map(cell)).flatten(),
  )
}

#let blocks(parts) = for (part, next) in parts.zip(parts.slice(calc.min(1, parts.len())) + (none,)) {
  // A paragraph stays on the page of what it introduces, and a short table on one page.
  if part.type == "Paragraph" { block(sticky: next != none and next.type != "Heading", rich(part.content)) }
  else if part.type == "Heading" { heading(level: 2, part.text) }
  else if part.type == "Table" { block(breakable: json.encode(part, pretty: false).len() > 1200, rows(part)) }
  else if part.type == "Notice" {
    let tone = tones.at(part.tone)
    block(width: 100%, fill: tone.wash, radius: 3pt, inset: 7pt, text(fill: tone.ink, rich(part.content)))
  } else if part.type == "Figures" {
    grid(columns: (1fr,) * part.figures.len(), gutter: 6pt, ..part.figures.map(((number, name)) => block(
      width: 100%, fill: shade, radius: 3pt, inset: 8pt, breakable: false,
      stack(spacing: 6pt, text(size: 9pt, fill: muted, name), text(size: 16pt, weight: "bold", number)),
    )))
  } else if part.type == "Command" {
    // Small enough that a key stays on one line, and so can be copied.
    let lines = part.lines.map(line => mono(text(size: 7pt, if line.len() > 110 { wrapped(line) } else { line })))
    block(width: 100%, fill: shade, stroke: hairline, radius: 3pt, inset: 8pt, breakable: false, lines.join(linebreak()))
  } else if part.type == "Card" {
    block(width: 100%, above: 14pt, stroke: (left: 2.5pt + tones.at(part.tone).ink), inset: (left: 11pt, y: 3pt), {
      heading(level: 2, [#badge(part.tone, part.label) #h(3pt) #wrapped(part.title)])
      blocks(part.blocks)
    })
  }
}

#let answer(each) = stack(
  spacing: 6pt,
  text(size: 9pt, fill: muted, each.question),
  text(size: 14pt, weight: "bold", fill: tones.at(each.tone).ink, each.answer),
)

#set document(title: report.verdict.answer + ": evidence report " + report.session, author: "keelmark")
#set text(font: "Libertinus Serif", size: 10.5pt, fill: ink, lang: "en", ligatures: false, hyphenate: false)
#set par(leading: 0.55em, spacing: 0.9em)
#set page(
  paper: "a4",
  margin: (x: 19mm, top: 23mm, bottom: 20mm),
  // Every page carries the verdict, so that none can be passed on without it.
  header: text(size: 9pt)[
    #text(size: 12pt, weight: "bold")[keelmark] #h(6pt) #text(fill: muted)[Evidence report] #h(1fr)
    #badge(report.verdict.tone, upper(report.verdict.answer))
  ],
  footer: text(size: 8pt, fill: muted)[
    #report.footer #h(1fr) #context counter(page).display("1 / 1", both: true)
  ],
)
#show heading.where(level: 1): it => block(
  width: 100%, above: 24pt, below: 10pt, sticky: true, stroke: (bottom: 1pt + ink), inset: (bottom: 6pt),
  text(size: 14pt, it.body),
)
#show heading.where(level: 2): set text(size: 11.5pt)
#show heading.where(level: 2): set block(above: 15pt, below: 8pt)

#v(4pt)
#text(size: 21pt, weight: "bold")[Evidence report on an AI agent’s session]
#if report.title != "" { block(above: 10pt, text(size: 11.5pt, fill: muted, style: "italic")[“#wrapped(report.title)”]) }
#rows(report.facts, stroke: none, padding: 2.8pt)

#let tone = tones.at(report.verdict.tone)
#block(width: 100%, above: 13pt, below: 8pt, fill: tone.wash, stroke: (left: 4pt + tone.ink), inset: 13pt, grid(
  columns: (auto, 1fr), gutter: 16pt, align: horizon,
  text(size: 19pt, weight: "bold", fill: tone.ink, tracking: 0.6pt, upper(report.verdict.answer)),
  wrapped(report.verdict.reason),
))

#let rung(each) = {
  let colour = if each.reached { tones.at(report.grade.tone).ink } else { muted }
  let bar = 4pt + if each.reached { colour } else { rule }
  block(width: 100%, stroke: (top: bar), inset: (top: 6pt), text(size: 8.5pt, fill: colour)[#each.code #each.name])
}
#grid(
  columns: (1fr, 1fr, 1fr), stroke: hairline, inset: 10pt,
  ..report.answers.map(each => stack(spacing: 7pt, answer(each), text(size: 9.5pt, wrapped(each.reason)))),
  answer(report.grade),
  grid.cell(colspan: 2, stack(
    spacing: 7pt, v(2pt),
    grid(columns: (1fr,) * 4, gutter: 3pt, ..report.grades.map(rung)),
    text(size: 9.5pt, report.grade.reason),
  )),
)

#let side(title, points) = {
  heading(level: 1, outlined: false, title)
  set text(size: 10pt)
  v(-9pt)
  table(columns: 1fr, stroke: (x, y) => (bottom: hairline), inset: (x: 0pt, y: 5.5pt), ..points.map(rich))
}
#v(10pt)
#grid(
  columns: (1fr, 1fr), gutter: 20pt,
  side([What the evidence shows], report.findings), side([What it does not establish], report.limits),
)
#v(1fr)
#context {
  let entries = query(heading.where(level: 1, outlined: true)).map(each => link(
    each.location(), [#each.body #box(width: 1fr, repeat(gap: 2pt, text(fill: muted)[.])) #each.location().page()],
  ))
  set text(size: 9.5pt)
  block(breakable: false, grid(columns: (1fr, 1fr), column-gutter: 20pt, ..entries.chunks(4).map(
    column => stack(spacing: 6pt, ..column),
  )))
}
#if report.spelled_out {
  text(size: 9pt, fill: muted)[Characters that no font at hand could show are given by their Unicode number, as in \\u4e2d.]
}

#pagebreak(weak: true)
#for (number, section) in report.sections.enumerate(start: 1) {
  heading(level: 1, [#text(fill: muted, weight: "regular", str(number)) #h(6pt) #section.title])
  blocks(section.blocks)
}
