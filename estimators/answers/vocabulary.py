"""The few words that reading needs and that layout alone cannot supply, in the commonest languages.

All are in lower case. To support a language better, add its words here.
"""

import re


def _words(listed: str) -> tuple[str, ...]:
    return tuple(word.replace("_", " ") for word in listed.split())


_SPACED = "A-Za-zÀ-ÖØ-öø-\u05ea\u0620-\u065f\u066e-\u06d3\u0900-\u0963\u0970-\u0dff\u1e00-\u1fff"
LETTER = f"[{_SPACED}]"
START, END = f"(?<![0-9_{_SPACED}])", f"(?![0-9_{_SPACED}])"
"""The edges of a word, which may touch a script that has no spaces, or a Korean particle."""
TOKEN = re.compile(rf"\d+(?:[.,:/]\d+)*|{LETTER}+|[^\W_]")


def tokens(text: str) -> list[str]:
    """Words and numbers. In a script with no spaces, each character is one."""
    return TOKEN.findall(text)


def any_of(words: tuple[str, ...]) -> str:
    """A pattern for any of these as a whole word."""
    ordered = sorted(words, key=len, reverse=True)
    joined = [word for word in ordered if is_unspaced(word[0])]
    spaced = "|".join(re.escape(word) for word in ordered if word not in joined)
    return "(?:{})".format("|".join([f"{START}(?:{spaced}){END}", *joined]))


def is_unspaced(character: str) -> bool:
    """Whether it is Thai, kana, Han or Hangul, whose words may run together."""
    return "\u0e00" <= character <= "\u0e7f" or "\u3040" <= character <= "\ud7af"


def mentions(lowered: str, stems: tuple[str, ...]) -> bool:
    return any(map(lowered.__contains__, stems))


ANSWER = _words(
    "answer antwort endergebnis respuesta réponse reponse risposta resposta antwoord svar svaret vastaus "
    "odpowiedź odpověď válasz răspuns răspunsul ответ відповідь cevap yanıt jawaban jawabannya jibu "
    "đáp_án απάντηση الإجابة الجواب پاسخ תשובה התשובה उत्तर উত্তর คำตอบ 答案 回答 答え 解答 正解 答 정답 "
    "답"
)
COPULA = _words(
    "is would_be must_be ist lautet es sería est è é er är je este adalah là είναι هي هو है คือ 是 为 為 "
    "は 은 는"
)
YES = _words("yes ja sí oui sì sim tak ano igen kyllä да так evet ya có ναι نعم כן हाँ ใช่ 是的 是 はい 네 예")
NO = _words(
    "no nein non não nee nej nei nie ne nem нет ні hayır tidak không όχι لا לא नहीं ไม่ใช่ 不是 否 いいえ "
    "아니요 아니오"
)
THANKS = _words("thank thx cheers bye danke gracias merci grazie obrigad спасибо 谢谢 ありがと 감사")
NEGATION = _words(
    "not never neither cannot isn't aren't wasn't doesn't don't incorrect wrong nicht kein keine keinen "
    "falsch pas non não niet geen inte ikke nie не değil tidak bukan không ليس नहीं ไม่ 不 没 並非 并非 "
    "错误 ない ません 아니 않"
)
OR = _words(
    "or oder o u ou oppure of eller tai lub albo nebo vagy sau или або veya atau hoặc أو या หรือ 或者 或 "
    "还是 または 또는"
)
AND = _words("and und y et e en och og i и і ve dan và و और 和 与 及 と 및")
DOWNWARD = _words(
    "loss lose lost loses deficit decrease decreased decreases verlust rückgang pérdida disminución perte "
    "baisse perdita prejuízo verlies strata убыток zarar rugi 亏损 亏 减少 損失 赤字 減少 손실 감소"
)
"""Words that give a number a minus sign."""
BOUNDS = _words(
    "at_least at_most more_than less_than fewer_than up_to mindestens höchstens al_menos como_máximo "
    "au_moins au_plus не_менее не_более 至少 至多 最多"
)
"""Words that make the number after them a limit."""
UPWARD = _words("profit gain increase gewinn ganancia bénéfice lucro прибыль 盈利 利润 利益 이익")

CHOOSING = _words(
    "classif clasif klassif klasif klasyf categor catégor kategor label sentiment intent verdict "
    "one_of_the_following one_of_these one_of: answer_with reply_with respond_with answer_only reply_only "
    "respond_only étiquet etiquet etichett antworte_ responde_ responda_ répond rispondi ordne_ классиф "
    "класиф категор тональн ответь sınıflandır phân_loại صنف صنّف वर्गीकृत 分类 分類 类别 标签 情感 判断 "
    "判定 ラベル 분류"
)
"""Stems that, beside a list of short items, ask for one of them."""
RATING = _words(
    "rate_ rating score grade_ scale bewert skala punt calific escala note_ notez échelle valuta avalie "
    "оцени шкал puan 评分 打分 得分 分数 評価 採点 평가 점수"
)
ONLY = _words(
    "only just nothing_else nur solo sólo solamente seulement uniquement apenas только sadece 只 仅 のみ だけ"
)
SHORT_THING = _words(
    "number integer letter label digit category date one_word single_word final_answer zahl buchstabe "
    "número numero nombre letra lettre числ букв 数字 字母 选项 标签 数値 숫자"
)
CODING = _words(
    "python javascript typescript java_ golang rust_ c# c++ php bash sql function script code parse regex "
    "endpoint library schema"
)

RESULT_FIELDS = frozenset(
    (*ANSWER, "result", "label", "verdict", "ergebnis", "resultado", "résultat", "结果")
)
RESULT_WORDS = (*RESULT_FIELDS, *CHOOSING, *RATING, "decision", "choice", "winner")
"""Stems of the labels under which a reply gives its result."""
SIDE_FIELDS = _words(
    "reason rational explan explain explic justif thought thinking analys analyz analis anális scratch "
    "critique begründ begruend erklär erklaer gedanke razon razón motiv raison spiegaz ragion raciocín "
    "uitleg toelicht uzasadn обоснов объясн поясн рассужд причин gerekçe açıklama alasan 理由 原因 解释 "
    "分析 推理 思考 说明 説明 根拠 依据 이유 설명 근거"
)
"""Stems of the names of fields that explain an answer."""
REASON_FIELDS = _words("reason motiv raison ragion alasan причин 理由 原因 이유")
"""Those of them that, as in `cancellation_reason`, may give someone else's reason."""
THOUGHT_FIELDS = frozenset(_words("reasoning thought thoughts thinking rationale explanation justification"))
"""Whole names that mean the model's own working, however short their text is."""
WORKING_FIELDS = frozenset(_words("step work working solution calculation"))
"""Names of fields that beside an `answer` are the way to it, and otherwise may be what was asked for."""
SUPPORT_FIELDS = WORKING_FIELDS.union(_words("evidence citation source quote comment note feedback"))
"""Names of fields that often back an answer up, but may be part of it."""
CONFIDENCE_FIELDS = _words(
    "confidence confidenz certaint konfidenz sicherheit confian confiança fiducia уверен pewność güven "
    "置信 信心 確信 信頼 신뢰 확신"
)
CHANCE_FIELDS = _words("probabilit likelihood")
"""Alone these are a confidence. As in `rain_probability`, they may be what was asked for."""
COMPOSED_FIELDS = _words(
    "summary story poem essay body message reply response translation article paragraph draft joke lyrics "
    "post bio outline idea tip"
)
"""Names of fields that hold writing, of which no two samples are alike."""
PROSE_FIELDS = (
    *COMPOSED_FIELDS,
    *_words("content text description code caption script question instruction"),
)
"""With those that may instead hold a name or a phrase."""
EXACT_FIELDS = frozenset(
    _words(
        "code sql query command cmd script expression formula regex pattern path url patch diff address "
        "title name"
    )
)
"""Words in the names of fields whose every character matters, however long they are."""
PHONE_FIELDS = _words("phone tel fax mobile telephone telefon teléfono téléphone телефон 电话 電話")

WRITING = _words(
    "write draft compose schreib verfass escrib redact écri rédig scriv escrev напиш состав 写 起草"
)
WRITTEN = _words(
    "reply response email e-mail message letter note summary story poem essay paragraph post description "
    "function program script query nachricht brief zusammenfassung correo mensaje carta resumen courriel "
    "lettre résumé messaggio mensagem письмо сообщение 回复 邮件 摘要"
)
REWRITING = _words("summari translate rewrite rephrase übersetz traduc tradui traduz перевед 翻译 总结")
"""A verb of `WRITING` with one of `WRITTEN`, or one of these alone, asks for text that the caller uses."""

BLOCKED = (
    r"\W*(?:\w+ ){0,4}(?:blocked|filtered|flagged|removed|withheld) (?:by|due to|for|because of|under) "
    r"(?:\w+ ){0,4}(?:polic(?:y|ies)|filters?|filtering|moderation|guardrails?|safety \w+)\W*"
)
"""A pattern for a gateway's notice that stands in place of a reply."""

ABSTAINED = "(abstained)"
"""The answer of every reply in which the model says that it does not know, or will not say."""
ABSTAINS = "|".join(
    (
        r"(?:^\W*|\b(?:i|we)(?:'m| am)? (?:\w+ )?)(?:do(?: not|n't)|can(?:not|'t| not)|could(?: not|n't)|"
        r"unable to|not able to|won't) (?:\w+ ){0,2}?(?:know|say|tell|provide|determine|answer|find|help|"
        r"assist|verify|confirm|identify|have)\b|\b(?:i'm|i am) (?:not (?:sure|certain)|unsure)",
        r"^\W*i need (?:to look|more)",
        r"\b(?:context|text|passage|document|source|article)s? (?:\w+ )?do(?:es)?(?: not|n't) (?:\w+ )?"
        r"(?:say|state|mention|specify|provide|contain|give|include|indicate)",
        r"\bnot (?:\w+ )?(?:stated|mentioned|specified|provided|given) in\b|can(?:not|'t) be (?:determ|answ)",
        r"\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention|idea)\b",
        r"wei(?:ß|ss) (?:\w+ ){0,2}nicht|nicht (?:\w+ )?(?:beantwort|sagen|angegeben|erwähnt|genannt|hervor)",
        r"keine (?:angabe|information|ahnung)|\bweet (?:\w+ ){0,2}niet|\bvet inte|\bnie (?:wiem|mogę)",
        r"\bno (?:lo |se )?(?:sé|puedo|puede determinar|menciona|indica|dice|especifica)\b",
        r"\bne (?:le )?(?:sais|peux|précise|mentionne|dit) pas|pas (?:précisé|mentionné|indiqué)",
        r"\bnon (?:lo )?(?:so|posso)\b|\bnão (?:sei|posso|menciona|informa)",
        r"не (?:знаю|могу|можу|указан|сказано|упомина)|нет (?:информации|данных)",
        r"bilmiyorum|tidak tahu|không biết|لا (?:أعرف|أعلم|أستطيع)|नहीं पता",
        r"不知道|[无無]法(?:回答|确定|確定|提供|判断)|(?:没有|未)(?:提到|提及|说明)",
        r"[わ分]かりません|答えできません|記載(?:されてい|があり)ません|모르겠|모릅니다|알 수 없",
    )
)
"""A pattern for saying that one does not know, or will not say."""
ABSTENTION_CUES = _words("not n't no_ need unable unsure insuff nicht kein niet inte nie_ pas non bilm tidak")
"""One of these is in every match that is ASCII, and they are much quicker to look for."""
ENGLISH = frozenset(
    _words("the what and how find are with solve compute let which that this there many has she it is of to")
)
DECIMAL_COMMA = frozenset(
    _words(
        "der das ein eine ist und wie viel durch kostet antwort sind les une est et combien donc que qui el "
        "los las una es por con cuesta respuesta um uma custa quanto resposta il di che risposta het een "
        "hoeveel zijn antwoord och hur svar og hvor jest ile je kolik bir ve kadar cevap yang dan berapa "
        "adalah"
    )
)
"""Common plain-ASCII words of languages that write three and a half as 3,5."""
