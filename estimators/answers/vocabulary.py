"""The few words that reading needs and that layout alone cannot supply, in the commonest languages.

All are in lower case. To support a language better, add its words here.
"""

import re


def _words(listed: str) -> tuple[str, ...]:
    return tuple(word.replace("_", " ") for word in listed.split())


UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
"""Kana, Han and Thai, which put no spaces between words."""
LETTER = rf"[^\W\d_{UNSPACED}]"
START, END = rf"(?<![^\W{UNSPACED}])", rf"(?![^\W{UNSPACED}])"
"""The edges of a word, which may touch a script that has no spaces."""
_TOKEN = re.compile(rf"\d+(?:[.,:/]\d+)*|(?:{LETTER}|[\u0900-\u0963])+|[{UNSPACED}]")


def tokens(text: str) -> list[str]:
    """Words and numbers. In a script with no spaces, each character is one."""
    return _TOKEN.findall(text)


def any_of(words: tuple[str, ...]) -> str:
    """A pattern for any of these as a whole word."""
    ordered = sorted(words, key=len, reverse=True)
    joined = [re.escape(word) for word in ordered if re.match(f"[{UNSPACED}\uac00-\ud7af]", word)]
    spaced = [re.escape(word) for word in ordered if re.escape(word) not in joined]
    return f"(?:{'|'.join([f'{START}(?:' + '|'.join(spaced) + f'){END}', *joined])})"


def mentions(lowered: str, stems: tuple[str, ...]) -> bool:
    return any(map(lowered.__contains__, stems))


ANSWER = _words(
    "answer antwort endergebnis respuesta réponse reponse risposta resposta antwoord svar svaret vastaus "
    "odpowiedź odpověď válasz răspuns răspunsul ответ відповідь cevap yanıt jawaban jawabannya jibu đáp_án "
    "απάντηση الإجابة الجواب پاسخ תשובה התשובה उत्तर উত্তর คำตอบ 答案 回答 答え 解答 正解 答 정답 답"
)
COPULA = _words(
    "is would_be must_be ist lautet es sería est è é er är on to je este adalah là είναι هي هو है คือ "
    "是 为 為 は 은 는"
)
YES = _words("yes ja sí oui sì sim tak ano igen kyllä да так evet ya có ναι نعم כן हाँ ใช่ 是的 是 はい 네 예")
NO = _words(
    "no nein non não nee nej nei nie ne nem нет ні hayır tidak không όχι لا לא नहीं ไม่ใช่ 不是 否 いいえ 아니요 아니오"
)
NEGATION = _words(
    "not never neither cannot isn't aren't wasn't doesn't don't incorrect wrong nicht kein keine keinen "
    "falsch pas non não niet geen inte ikke nie не değil tidak bukan không ليس नहीं ไม่ 不 没 並非 并非 错误 ない "
    "ません 아니 않"
)
OR = _words(
    "or oder o u ou oppure of eller tai lub albo nebo vagy sau или або veya atau hoặc أو या หรือ 或者 或 还是 または 또는"
)
AND = _words("and und y et e en och og i и і ve dan và و और 和 与 及 と 및")
DOWNWARD = _words(
    "loss lost loses deficit decrease decreased decreases verlust rückgang pérdida disminución perte baisse "
    "perdita prejuízo verlies strata убыток zarar rugi 亏损 亏 减少 損失 赤字 減少 손실 감소"
)
"""Words that give a number a minus sign."""
UPWARD = _words("profit gain increase gewinn ganancia bénéfice lucro прибыль 盈利 利润 利益 이익")

CHOOSING = _words(
    "classif clasif klassif klasif klasyf categor catégor kategor label sentiment intent verdict one_of "
    "answer_with reply_with respond_with answer_only reply_only respond_only étiquet etiquet etichett "
    "antworte_ responde_ responda_ répond rispondi ordne_ классиф класиф категор тональн ответь sınıflandır "
    "phân_loại صنف صنّف वर्गीकृत 分类 分類 类别 标签 情感 判断 判定 ラベル 분류"
)
"""Stems that, beside a list of short items, ask for one of them."""
RATING = _words(
    "rate_ rating score grade_ scale bewert skala punt calific escala note_ notez échelle valuta avalie "
    "оцени шкал puan 评分 打分 評価 採点 평가 점수"
)
ONLY = _words(
    "only just nothing_else nur solo sólo solamente seulement uniquement apenas только sadece 只 仅 のみ だけ"
)
SHORT_THING = _words(
    "number integer letter label digit category date one_word single_word final_answer zahl buchstabe número "
    "numero nombre letra lettre числ букв 数字 字母 选项 标签 数値 숫자"
)
CODING = _words(
    "python javascript typescript java_ golang rust_ c# c++ php bash sql function script code parse regex "
    "endpoint library schema ```js\n"
)

RESULT_FIELDS = frozenset(
    (*ANSWER, "result", "label", "verdict", "ergebnis", "resultado", "résultat", "结果")
)
SIDE_FIELDS = _words(
    "reason rational explan explain explic justif thought think analys analyz analis anális scratch step "
    "working evidence citation source quote comment note critique feedback begründ begruend erklär erklaer "
    "grund gedanke razon razón motiv raison spiegaz ragion raciocín uitleg toelicht uzasadn обоснов объясн "
    "поясн рассужд причин gerekçe açıklama alasan 理由 原因 解释 分析 推理 思考 说明 説明 根拠 依据 이유 설명 근거"
)
"""Stems of the names of fields that explain an answer."""
CONFIDENCE_FIELDS = _words(
    "confiden certaint probabilit likelihood konfidenz sicherheit confian confiança fiducia уверен pewność "
    "güven 置信 信心 確信 信頼 신뢰 확신"
)
PROSE_FIELDS = _words(
    "summary story poem essay body content text message reply response description translation code article "
    "paragraph draft caption joke lyrics script post bio outline question idea tip instruction"
)
"""Names of fields that hold writing, of which no two samples are alike."""

ABSTAINS = (
    r"\b(?:(?:do|does|did)(?: not|n't)|can(?:not|'t| not)|could(?: not|n't)|unable to|not able to|won't) "
    r"(?:\w+ ){0,2}?(?:know|say|tell|state|mention|specify|provide|contain|determine|answer|find|help|assist|"
    r"verify|confirm|have (?:[\w-]+ ){0,4}(?:information|data|access|details))\b"
    r"|\bnot (?:\w+ ){0,2}?(?:stated|mentioned|specified|provided|given|sure|determined|answered)\b"
    r"|\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention|idea)\b|^\W*(?:unknown|n/a)\W*$"
    r"|wei(?:ß|ss) (?:\w+ ){0,2}nicht|nicht (?:\w+ )?(?:beantwort|sagen|angegeben|erwähnt|genannt|hervor)"
    r"|keine (?:angabe|information|ahnung)|\bno (?:lo |se )?(?:sé|puedo|puede determinar|menciona|indica|dice|"
    r"especifica)|\bne (?:le )?(?:sais|peux|précise|mentionne|dit) pas|pas (?:précisé|mentionné|indiqué)"
    r"|\bnon (?:lo )?(?:so|posso)\b|\bnão (?:sei|posso|menciona|informa)|\bweet (?:\w+ ){0,2}niet|\bvet inte"
    r"|\bnie (?:wiem|mogę)|не (?:знаю|могу|можу|указан|сказано|упомина)|нет (?:информации|данных)|bilmiyorum"
    r"|tidak tahu|không biết|لا (?:أعرف|أعلم|أستطيع)|नहीं पता|不知道|无法(?:回答|确定|提供|判断)|無法(?:回答|確定)|"
    r"(?:没有|未)(?:提到|提及|说明)|(?:わ|分)かりません|答えできません|記載(?:されてい|があり)ません|모르겠|모릅니다|알 수 없"
)
"""A pattern for saying that one does not know, or will not say."""
