"""What pandas imports only when a method needs it, and the fonts. A missing glyph is a warning, and so an error."""

import io
import locale
import warnings

import matplotlib.pyplot as plt
import pandas as pd
import seaborn

warnings.simplefilter("error", UserWarning)
frame = pd.DataFrame({"a": [1]})
print(frame.to_markdown())
assert "tabular" in frame.to_latex()
assert "<table" in frame.style.to_html()
for flavor in ("lxml", "html5lib"):
    assert pd.read_html(io.StringIO(frame.to_html(index=False)), flavor=flavor)[0].equals(frame)
assert pd.read_xml(io.StringIO(frame.to_xml(index=False))).equals(frame)
for name in ("a.xlsx", "a.ods"):
    frame.to_excel(name, index=False)
    assert pd.read_excel(name).equals(frame)
frame.to_sql("t", "sqlite:///a.db", index=False)
frame.to_csv("a.csv.zst")
print(pd.Timestamp(1719835200, unit="s", tz="US/Eastern"))
locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
print(locale.format_string("%.2f", 1234.5, grouping=True))


def drawn(title, **options):
    figure = plt.figure(figsize=(4, 1))
    picture = io.BytesIO()
    figure.suptitle(title, **options)
    figure.savefig(picture, format="pdf")
    figure.savefig(picture := io.BytesIO(), format="png")
    plt.close()
    return picture.getvalue()


WORLD = "売上の推移 销售 매출 Продажи مبيعات מכירות बिक्री বিক্রয় விற்பனை ยอดขาย ሽያጭ 📈"
drawn(WORLD)
seaborn.set_theme()
drawn(WORLD, weight="bold")
# Empty boxes would all look alike.
print(drawn("売") != drawn("上"))
