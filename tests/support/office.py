"""Builders of small office documents, books and PDF files, with each format's usual library where it has one."""

import io
import zipfile

from PIL import Image

TWO_COLUMN_LINES = (
    ["The sun is shining over the little red", "house at the end of the road. The chil-"],
    ["dren play outside. A dog sleeps in the", "garden under an old tree."],
)


def build_archive(parts):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content, zipfile.ZIP_STORED if name == "mimetype" else zipfile.ZIP_DEFLATED)
    return output.getvalue()


def read_archive(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def save_to_bytes(document):
    document.save(output := io.BytesIO())
    return output.getvalue()


def build_png():
    Image.new("RGB", (40, 30), "teal").save(output := io.BytesIO(), "PNG")
    return io.BytesIO(output.getvalue())


def build_presentation():
    from pptx import Presentation
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE
    from pptx.util import Cm

    presentation = Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[5])
    for text in ("A ", "red", " dog sleeps."):
        run = slide.shapes.title.text_frame.paragraphs[0].add_run()
        run.text, run.font.bold = text, text == "red"
    slide.notes_slide.notes_text_frame.text = "Speak slowly."
    slide.shapes.add_table(1, 1, Cm(1), Cm(5), Cm(8), Cm(1)).table.cell(0, 0).text = "The big house"
    slide.shapes.add_picture(build_png(), Cm(1), Cm(9), Cm(6))
    chart_data = CategoryChartData()
    chart_data.categories = ["Red cars", "Blue boats"]
    chart_data.add_series("Sales", (1, 2))
    slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, Cm(11), Cm(5), Cm(12), Cm(10), chart_data)
    return save_to_bytes(presentation)


def build_workbook():
    from openpyxl import Workbook
    from openpyxl.cell.rich_text import CellRichText, TextBlock
    from openpyxl.cell.text import InlineFont
    from openpyxl.chart import BarChart, Reference
    from openpyxl.comments import Comment
    from openpyxl.worksheet.table import Table

    workbook = Workbook()
    (sheet := workbook.active).title = "Animals"
    for row in (["Animal", "Count", "Sold"], ["A red dog", 2, "Yes"], ["A small cat", 3.5, "Soon"]):
        sheet.append(row)
    sheet.add_table(Table(displayName="Pets", ref="A1:C3"))
    sheet["A5"] = CellRichText("A ", TextBlock(InlineFont(b=True), "green"), " bird")
    sheet["A6"], sheet["A7"], sheet["A8"] = "=Animals!A2", '=COUNTIF(C2:C3,"yes")', "=SUM(Pets[Count])"
    sheet["A2"].comment = Comment("Feed it daily.", "Ann")
    sheet.oddFooter.center.text = "Page &P"
    sheet.column_dimensions["A"].width = 24
    (chart := BarChart()).title = "Animals in the garden"
    chart.add_data(Reference(sheet, min_col=2, min_row=2, max_row=3))
    chart.set_categories(Reference(sheet, min_col=1, min_row=2, max_row=3))
    sheet.add_chart(chart, "A10")
    return save_to_bytes(workbook)


def build_odf(body, styles="", manifest=""):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "table", "style")
    )
    content = f"<office:automatic-styles>{styles}</office:automatic-styles><office:body>{body}</office:body>"
    return build_archive(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "META-INF/manifest.xml": f"<manifest>{manifest}</manifest>",
            "content.xml": f"<office:document-content {namespaces}>{content}</office:document-content>",
        }
    )


def build_epub(*bodies, **extra_parts):
    def build_page(body):
        return f'<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml" lang="en"><body>{body}</body></html>'

    pages = {f"page {index}.xhtml": build_page(body) for index, body in enumerate(bodies)}
    pages["nav.xhtml"] = build_page('<nav><ol><li><a href="page%200.xhtml#a">The red house</a></li></ol></nav>')
    items = "".join(f'<item href="{name.replace(" ", "%20")}" media-type="application/xhtml+xml"/>' for name in pages)
    return build_archive(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfiles><rootfile full-path="a/a.opf"/></rootfiles></container>',
            "a/a.opf": '<package xmlns:dc="http://purl.org/dc/elements/1.1/"><metadata><dc:title>A book</dc:title>'
            "<dc:creator>Ann Lee</dc:creator><dc:language>en</dc:language></metadata>"
            f'<manifest>{items}<item href="toc.ncx" media-type="application/x-dtbncx+xml"/></manifest></package>',
            "a/toc.ncx": "<ncx><navMap><navPoint><navLabel><text>The red house</text></navLabel>"
            '<content src="page%200.xhtml#a"/></navPoint></navMap></ncx>',
            **{f"a/{name}": page for name, page in pages.items()},
            **extra_parts,
        }
    )


def build_pdf(*, has_text=True, is_form=False, **options):
    """Return a page with a heading, a number, an image, a rule and the two columns of TWO_COLUMN_LINES."""
    from reportlab.lib.utils import ImageReader
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(output := io.BytesIO(), (500, 300), **options)
    canvas.drawImage(ImageReader(build_png()), 40, 40, 80, 60)
    canvas.line(40, 120, 460, 120)
    if is_form:
        canvas.beginForm("body")
    if has_text:
        canvas.setFont("Helvetica-Bold", 18)
        canvas.drawString(40, 260, "The red house")
        for left, lines in zip((40, 270), TWO_COLUMN_LINES, strict=True):
            (text := canvas.beginText(left, 220)).setFont("Times-Roman", 12, 15)
            text.textLines(lines)
            canvas.drawText(text)
        canvas.drawString(250, 20, "12")
    if is_form:
        canvas.endForm()
        canvas.doForm("body")
    canvas.save()
    return output.getvalue()
