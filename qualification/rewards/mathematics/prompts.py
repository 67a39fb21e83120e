"""What a solver is told: how to answer, what kind of answer is wanted, and the question."""

from __future__ import annotations

_GENERAL = {
    "en": "Solve the problem. Put the final answer alone on the last line; you may put it in \\boxed{}."
    " Use exact notation, and write no equation and no alternatives.",
    "ru": "Решите задачу. В последней строке напишите только окончательный ответ; его можно заключить в \\boxed{}."
    " Используйте точную запись, без уравнений и без нескольких вариантов.",
}
_BY_KIND = {
    "number": ("Give one number, or one fraction in lowest terms.", "Укажите одно число или одну несократимую дробь."),
    "roots": (
        "List each value once, with commas between them.",
        "Перечислите значения через запятую, каждое один раз.",
    ),
    "ordered": (
        "List the items in order, with commas between them, and use a letter wherever the question does.",
        "Перечислите элементы по порядку через запятую; буквенные обозначения из условия сохраните.",
    ),
    "selection": (
        "Give the chosen item: its letter if it has one, and otherwise its value.",
        "Укажите выбранный элемент: его букву, если она есть, иначе его значение.",
    ),
    "boolean": ("Answer True or False.", "Ответьте словом Истина или Ложь."),
    "clock": ("Give the time as H:MM, with AM or PM.", "Укажите время как Ч:ММ, по 24-часовой шкале."),
    "base": (
        "Give the digits alone, in the base that is asked for.",
        "Укажите только цифры в нужной системе счисления.",
    ),
    "expression": ("Give a polynomial in the question's variables.", "Укажите многочлен от переменных из условия."),
    "factors": ("Give a product of linear factors.", "Укажите произведение линейных множителей."),
    "expanded": ("Give a sum of monomials, with like terms collected.", "Укажите сумму одночленов, приведя подобные."),
    "surd": (
        "Simplify every root, collect like terms and leave no root in a denominator.",
        "Упростите все корни, приведите подобные и не оставляйте корней в знаменателе.",
    ),
    "power": ("Give a single power of the variable.", "Укажите одну степень переменной."),
}


def prompt(language: str, kind: str, question: str) -> str:
    return f"{_GENERAL[language]} {_BY_KIND[kind][language == 'ru']}\n\n{question}"
